//! `quorate snapshot`.

use crate::api::Error;
use crate::cli::Invocation;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _invocation: &Invocation) -> Result<u8, Error> {
    Ok(2)
}
