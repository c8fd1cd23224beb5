//! `roundel secret`: makes a cluster secret, for installers and for images that have no shell.

use std::path::PathBuf;

use clap::Args;

use super::Outcome;
use crate::secret::ClusterSecret;

#[derive(Args)]
pub struct Secret {
    /// Where to write it, readable only by this user. A secret that is already there is checked and kept
    file: PathBuf,
}

impl Secret {
    pub fn run(self) -> Outcome {
        ClusterSecret::load_or_create(&self.file)?;
        Ok(())
    }
}
