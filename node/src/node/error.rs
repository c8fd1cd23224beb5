//! Why a node does not start, or stops by itself. Each is one line with the cause and the remedy.

#[derive(Clone, Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "the node at {0} has a different cluster secret; pass --secret-file with a copy of the founder's, \
         which is the file `secret` in its data dir unless it was given one"
    )]
    WrongSecret(String),
    #[error("this cluster keeps {cluster} replicas, not {asked}; drop --replicas, or use `roundel cluster replicas`")]
    ReplicasDiffer { asked: u8, cluster: u8 },
    #[error("this cluster is a cache, and cannot become a durable store; add --cache, or found a new cluster")]
    IsCache,
    #[error("this cluster is a durable store, and cannot become a cache; drop --cache, or found a new cluster")]
    IsDurable,
    #[error("this data dir belongs to the node named {saved:?}, not {asked:?}; drop --name, or use another --data-dir")]
    NameDiffers { asked: String, saved: String },
    #[error(
        "this node is in zone {cluster:?}, not {asked:?}; drop --zone, or `roundel cluster leave` and join it afresh"
    )]
    ZoneDiffers { asked: String, cluster: String },
    #[error("a member named {0:?} is already up; choose another --name")]
    NameTaken(String),
    #[error("this node has left its cluster; empty {0} to use it again")]
    HasLeft(String),
    #[error(
        "`roundel cluster recover` gave this node up for lost, and the cluster has moved on without it; \
         its files in {0} are as it left them; move them away to join again, empty"
    )]
    Fenced(String),
    #[error("{0} has log files but no state file; put the file back, or empty the folder to join as a new node")]
    StateMissing(String),
    #[error("the state in {0} cannot be read by this version; use the release that wrote it, or a later one")]
    StateUnreadable(String),
    #[error(
        "{0}; no other node has a copy, so restore a backup into an empty data dir, or save the rest with --salvage and `roundel cluster recover`"
    )]
    OnlyCopyDamaged(String),
    #[error("{0}; no other node has a copy, so check the disk and start this node again")]
    OnlyCopyFailed(String),
    #[error(transparent)]
    Ring(#[from] roundel_ring::RingError),
    #[error("{0}")]
    Disk(String),
}

impl StartError {
    pub(crate) fn disk(error: impl std::error::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

#[derive(Clone, Debug)]
pub enum Ending {
    /// It was asked to leave the cluster, and has handed its data over.
    Left,
    Refused(StartError),
}
