//! Stand-ins for nodes that fail at an exact moment, which a real process cannot be made to do.

use std::sync::Arc;

use parking_lot::Mutex;
use roundel_ring::{Life, Member, NodeId, Partition, Ring, Slot};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// What a node does on reading a command.
pub enum Step {
    Reply(String),
    ReplyAndClose(String),
    /// Neither answers nor reads again, and keeps the connection open.
    Hang,
}

pub fn value(text: &str) -> Step {
    Step::Reply(format!("VA {}\r\n{text}\r\n", text.len()))
}

pub fn reply(line: &str) -> Step {
    Step::Reply(format!("{line}\r\n"))
}

pub fn close() -> Step {
    Step::ReplyAndClose(String::new())
}

#[derive(Clone, Debug)]
pub struct Command {
    pub node: usize,
    pub words: Vec<String>,
    /// How many commands the whole cluster had read before this one.
    pub earlier: usize,
}

struct Shared {
    script: Box<dyn Fn(&Command) -> Step + Send + Sync>,
    commands: Mutex<Vec<Command>>,
    ring: Ring,
    id: u64,
    advertised: Mutex<Vec<String>>,
}

/// Nodes that tell of their ring truthfully, and answer all else as a script says.
pub struct Scripted {
    pub addresses: Vec<String>,
    shared: Arc<Shared>,
    _listeners: JoinSet<()>,
}

impl Scripted {
    pub async fn start(nodes: u16, script: impl Fn(&Command) -> Step + Send + Sync + 'static) -> Self {
        let member = |number: u16| Member {
            node: NodeId(number.into()),
            life: Life(1),
            slot: Slot(number),
            name: format!("n{number}"),
            zone: String::new(),
            weight: 1,
        };
        let founded = Ring::founded(member(0), 3).unwrap();
        let ring = (1..nodes).fold(founded, |ring, number| ring.with_member(member(number)).unwrap());
        let (script, commands, advertised) = (Box::new(script), Mutex::default(), Mutex::default());
        let shared = Arc::new(Shared { script, commands, ring, id: rand::random(), advertised });
        let (mut addresses, mut listeners) = (Vec::new(), JoinSet::new());
        for node in 0..nodes.into() {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            addresses.push(listener.local_addr().unwrap().to_string());
            listeners.spawn(accept(listener, node, shared.clone()));
        }
        *shared.advertised.lock() = addresses.clone();
        Self { addresses, shared, _listeners: listeners }
    }

    pub fn advertise(&self, addresses: &[String]) {
        *self.shared.advertised.lock() = addresses.to_vec();
    }

    pub fn commands(&self) -> Vec<Command> {
        self.shared.commands.lock().clone()
    }

    pub fn replicas_of(&self, key: &str) -> Vec<usize> {
        self.shared.ring.replicas_of(Partition::of(key.as_bytes())).iter().map(|&index| index.into()).collect()
    }
}

async fn accept(listener: TcpListener, node: usize, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        connections.spawn(serve(stream, node, shared.clone()));
    }
}

async fn serve(stream: TcpStream, node: usize, shared: Arc<Shared>) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut stream, mut line) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut line).await? > 0 {
        let words: Vec<_> = std::mem::take(&mut line).split_whitespace().map(String::from).collect();
        if words[0] == "mr" {
            stream.write_all(&shared.topology()).await?;
            continue;
        }
        if words[0] == "ms" {
            stream.read_exact(&mut vec![0; words[2].parse::<usize>().unwrap() + 2]).await?;
        }
        match shared.step(node, words) {
            Step::Reply(text) => stream.write_all(text.as_bytes()).await?,
            Step::ReplyAndClose(text) => return stream.write_all(text.as_bytes()).await,
            Step::Hang => std::future::pending().await,
        }
    }
    Ok(())
}

impl Shared {
    fn step(&self, node: usize, words: Vec<String>) -> Step {
        let mut commands = self.commands.lock();
        let command = Command { node, words, earlier: commands.len() };
        commands.push(command.clone());
        (self.script)(&command)
    }

    fn topology(&self) -> Vec<u8> {
        let (ring, addresses) = (rmp_serde::to_vec(&self.ring).unwrap(), self.advertised.lock());
        let nodes: String = addresses.iter().map(|address| format!("NODE {address} up\r\n")).collect();
        let head = format!("RING 1 {} {} {:016x}\r\n{nodes}", addresses.len(), ring.len(), self.id);
        [head.as_bytes(), &ring, b"\r\n"].concat()
    }
}
