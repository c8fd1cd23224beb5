//! Why a command has no answer, and what became of it.

/// Shown to a client after `SERVER_ERROR `.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Nothing changed, and nothing will. The command is safe to repeat.
    #[error("not applied: {0}")]
    NotApplied(Cause),
    /// The write may have taken effect or may yet, once at most.
    #[error("outcome unknown: {0}")]
    Unknown(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("too few replicas answered; see `roundel cluster status`")]
    NoQuorum,
    #[error("this node has not joined its cluster yet")]
    NotJoined,
    #[error("out of memory storing object")]
    MemoryFull,
    #[error("the disk is full")]
    DiskFull,
    #[error("another node was changing this key at the same time")]
    Contended,
    #[error("the node that runs this key's atomic commands did not answer")]
    ProposerSilent,
    #[error("the cluster map moved on while the write was under way")]
    Overtaken,
    #[error("too many requests are waiting")]
    Overloaded,
}

impl Cause {
    /// Every cause. Its place in this list is its number on the wire.
    pub const ALL: [Self; 8] = [
        Self::NoQuorum,
        Self::NotJoined,
        Self::MemoryFull,
        Self::DiskFull,
        Self::Contended,
        Self::ProposerSilent,
        Self::Overtaken,
        Self::Overloaded,
    ];
}
