mod client;
mod data;
mod dev;
mod durability;
mod guards;
mod memcached_flags;
mod protocol;
mod startup;
