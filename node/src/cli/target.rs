//! Which node an admin command talks to, and with which secret.
//!
//! With no flags, a command run beside `roundel dev` or `roundel serve` finds that cluster.

use std::path::{Path, PathBuf};

use clap::Args;

use super::dev::{ADMIN_ADDRESSES_FILE, DEV_DIR};
use super::serve::{DATA_DIR, PEER_PORT};
use super::values::Address;
use crate::admin::AdminClient;
use crate::secret::{AdminToken, ClusterSecret, SECRET_FILE_NAME, SecretError};
use crate::text_file;

#[derive(Args, Clone, Debug)]
pub struct Target {
    /// The admin address of any node; several are tried in turn [default: 127.0.0.1:7211]
    #[arg(long, global = true, env = "ROUNDEL_NODE", value_name = "HOST:PORT", value_delimiter = ',', value_parser = admin_address)]
    pub node: Vec<Address>,
    /// The cluster secret [default: `secret` in the data dir of `roundel dev` or `roundel serve`]
    #[arg(long, global = true, env = "ROUNDEL_SECRET_FILE", value_name = "FILE")]
    pub secret_file: Option<PathBuf>,
}

/// Also takes the dashboard's URL.
fn admin_address(text: &str) -> Result<Address, String> {
    Ok(text.trim().trim_start_matches("http://").trim_end_matches('/').parse::<Address>()?.or_port(PEER_PORT))
}

impl Target {
    pub fn client(&self) -> Result<AdminClient, SecretError> {
        let mut addresses: Vec<_> = self.node.iter().map(Address::to_string).collect();
        if addresses.is_empty() {
            addresses = dev_addresses();
        }
        if addresses.is_empty() {
            addresses.push(Address::loopback(PEER_PORT).to_string());
        }
        Ok(AdminClient::new(addresses, self.token()?))
    }

    /// `None` if no secret was named and none lies where it would by default.
    pub fn token(&self) -> Result<Option<AdminToken>, SecretError> {
        if let Some(path) = &self.secret_file {
            return Ok(Some(ClusterSecret::load(path)?.admin_token()));
        }
        let data_dir = std::env::var_os("ROUNDEL_DATA_DIR").filter(|dir| !dir.is_empty()).unwrap_or(DATA_DIR.into());
        let mut folders = [data_dir, DEV_DIR.into()];
        if !dev_addresses().is_empty() {
            folders.reverse();
        }
        let secret =
            folders.iter().find_map(|folder| ClusterSecret::load(&Path::new(folder).join(SECRET_FILE_NAME)).ok());
        Ok(secret.map(|secret| secret.admin_token()))
    }
}

/// The nodes of the `roundel dev` that is running in this folder, if one is.
fn dev_addresses() -> Vec<String> {
    let path = Path::new(DEV_DIR).join(ADMIN_ADDRESSES_FILE);
    // Its lock ends with its process, so the file that a killed one left is ignored.
    let running = std::fs::File::open(&path).is_ok_and(|file| file.try_lock_shared().is_err());
    let text = if running { text_file::read(&path).unwrap_or_default() } else { String::new() };
    text.split_whitespace().map(String::from).collect()
}
