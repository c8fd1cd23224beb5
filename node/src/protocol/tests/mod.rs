//! The three protocols against one in-memory table, over in-memory sockets and on paused time.

mod binary;
mod guards;
mod limits;
mod meta;
mod sockets;
mod splitting;
mod table;
mod text;

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;

use super::{Options, Server};
use crate::settings::Settings;
use table::{NOW, Table};

struct Port {
    server: Arc<Server<Table>>,
    table: Arc<Table>,
}

impl Port {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(choose: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::new(&Settings::default());
        choose(&mut options);
        let table = Arc::new(Table::new(&options.settings));
        Self { server: Server::new(table.clone(), options), table }
    }

    /// A socket that holds 16 KiB each way.
    fn connect(&self) -> DuplexStream {
        let (client, served) = duplex(16 << 10);
        self.server.attach(served, "a test");
        client
    }

    /// Sends each piece once the last has been dealt with, hangs up, and returns all that came back.
    async fn converse(&self, pieces: &[&[u8]]) -> Vec<u8> {
        let (mut reader, mut writer) = tokio::io::split(self.connect());
        let mut replies = Vec::new();
        let sending = async {
            for piece in pieces {
                // The server may have closed.
                let _ = writer.write_all(piece).await;
                settle().await;
            }
            writer.shutdown().await
        };
        tokio::try_join!(sending, reader.read_to_end(&mut replies)).unwrap();
        replies
    }

    /// In both directions, `|` stands for CRLF.
    async fn say(&self, requests: &str) -> String {
        let replies = self.converse(&[requests.replace('|', "\r\n").as_bytes()]).await;
        String::from_utf8_lossy(&replies).replace("\r\n", "|")
    }

    /// Each pair is requests and their replies, on a connection of its own.
    async fn expect(&self, story: &[(&str, &str)]) {
        for (requests, replies) in story {
            assert_eq!(self.say(requests).await, *replies, "in answer to {:.200}", requests);
        }
    }
}

/// Paused time moves only once every task is waiting.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// Sends a request on an open connection and returns what comes within a second.
async fn ask(client: &mut DuplexStream, request: &str) -> String {
    client.write_all(request.replace('|', "\r\n").as_bytes()).await.unwrap();
    let mut reply = Vec::new();
    let _ = timeout(Duration::from_secs(1), client.read_to_end(&mut reply)).await;
    String::from_utf8_lossy(&reply).replace("\r\n", "|")
}

fn set(key: &str, length: usize) -> String {
    format!("set {key} 0 0 {length}|{}|", "v".repeat(length))
}
