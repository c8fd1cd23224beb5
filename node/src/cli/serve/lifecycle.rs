//! A node's life from start to exit: replay, serve, reload on SIGHUP, drain and hand over.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::sockets::{ClientSockets, Sockets};
use crate::access::Access;
use crate::admin::{AdminServer, AdminState};
use crate::cli::Outcome;
use crate::cli::signals::StopRequests;
use crate::host::{FileDisk, Host, RealMachine};
use crate::node::{Ending, Node};
use crate::peer::quic::QuicNetwork;
use crate::protocol::{self, Server};
use crate::secret::ClusterSecret;
use crate::settings::Settings;

/// How long clients are refused while the node finds its peers. After that they get its errors.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long systemd is asked to wait for the next sign of life during a slow start.
const START_EXTENSION: Duration = Duration::from_secs(30);

pub struct Parts {
    pub settings: Settings,
    pub options: protocol::Options,
    pub disk: FileDisk,
    pub sockets: Sockets,
    pub secret: ClusterSecret,
    pub stop_with_stdin: bool,
}

pub async fn run(parts: Parts) -> Outcome {
    let Parts { settings, options, disk, sockets, secret, stop_with_stdin } = parts;
    let Sockets { peer, admin, mut clients } = sockets;
    let mut stop = StopRequests::listen(stop_with_stdin)?;
    tokio::spawn(reload_on(signal(SignalKind::hangup())?, options.access.clone()));
    let admin = AdminServer::start(tokio::net::TcpListener::from_std(admin)?);
    let starting = tokio::spawn(ask_for_time());

    let network = Arc::new(QuicNetwork::new(peer, &settings.addresses.peer, &secret)?);
    let host = Host {
        network: network.clone(),
        disk: Arc::new(disk),
        machine: Arc::new(RealMachine::default()),
        seed: rand::random(),
    };
    let node = tokio::select! {
        biased;
        // The log is safe against a stop at any point.
        _ = stop.next() => return Ok(()),
        node = Node::start(settings.clone(), host) => node?,
    };
    let server = Server::new(node.clone(), options);
    let state = AdminState::new(node.clone(), server.clone(), secret.admin_token());
    admin.serve(state.clone());

    let serve = async {
        let _ = timeout(PATIENCE, ready(&node)).await;
        accept_clients(&server, &mut clients)?;
        state.set_accepting(true);
        ready(&node).await;
        starting.abort();
        announce(&settings);
        std::future::pending::<Outcome>().await
    };
    let outcome = tokio::select! {
        biased;
        request = stop.next() => {
            tracing::info!("stopping on {request}");
            Ok(())
        }
        ending = node.ended() => match ending {
            Ending::Left => {
                tracing::info!("this node has left the cluster");
                Ok(())
            }
            Ending::Refused(error) => Err(error.into()),
        },
        failure = serve => failure,
    };

    state.set_accepting(false);
    notify(NotifyState::Stopping);
    let wind_down = async {
        server.drain().await;
        node.shut_down().await;
        tokio::join!(network.close(), admin.drain());
    };
    tokio::select! {
        biased;
        () = wind_down => outcome,
        request = stop.next() => Err(format!("stopped at once on {request}; nothing acknowledged is lost from a store").into()),
    }
}

fn accept_clients(server: &Arc<Server<Node>>, clients: &mut ClientSockets) -> Outcome {
    for listener in clients.listen_tcp()? {
        tokio::spawn(server.clone().serve(listener));
    }
    if let Some(listener) = clients.listen_unix()? {
        tokio::spawn(server.clone().serve(listener));
    }
    Ok(())
}

async fn ready(node: &Node) {
    while !node.is_ready() {
        sleep(Duration::from_millis(5)).await;
    }
}

fn announce(settings: &Settings) {
    let addresses = &settings.addresses;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        clients = addresses.client,
        peers = addresses.peer,
        admin = addresses.admin,
        memory = %ByteSize(settings.memory),
        threads = settings.threads,
        "ready"
    );
    notify(NotifyState::Ready);
}

async fn reload_on(mut hangups: Signal, access: Arc<Access>) {
    while hangups.recv().await.is_some() {
        let faults = access.reload();
        for fault in &faults {
            tracing::error!(%fault, "a file was not reloaded, and its former contents stay in force");
        }
        if faults.is_empty() {
            tracing::info!("reloaded the users and the certificate");
        }
    }
}

/// Replaying a large log, or being refilled, may take longer than systemd would wait.
async fn ask_for_time() {
    loop {
        notify(NotifyState::ExtendTimeoutUsec(START_EXTENSION.as_micros() as u32));
        sleep(START_EXTENSION / 3).await;
    }
}

/// Does nothing unless systemd is listening.
fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
