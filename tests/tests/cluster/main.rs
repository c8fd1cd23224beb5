mod client;
mod protocol;
