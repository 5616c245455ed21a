//! `quorate keys`.

use crate::api::Error;
use crate::cli::Invocation;

#[derive(clap::Args)]
pub struct Args {}

#[expect(clippy::unused_async)]
pub async fn run(_: Args, _: &Invocation) -> Result<u8, Error> {
    Ok(2)
}
