//! `roundel cluster token`: prints the admin token. It is derived here, and no node is asked.

use std::io::{self, Write};

use crate::admin::AdminError;
use crate::cli::Outcome;
use crate::cli::target::Target;

pub fn run(target: &Target) -> Outcome {
    let token = target.token()?.ok_or(AdminError::NoSecret)?;
    Ok(writeln!(io::stdout(), "{}", token.expose())?)
}
