//! Puts the static agents in the folder `QUORATE_AGENTS` into the program. `make agents` builds them.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-env-changed=QUORATE_AGENTS");
    let mut agents = String::new();
    if let Some(folder) = env::var("QUORATE_AGENTS").ok().filter(|folder| !folder.is_empty()) {
        println!("cargo::rerun-if-changed={folder}");
        for cpu in ["amd64", "arm64"] {
            if let Ok(path) = Path::new(&folder).join(format!("quorate-agent-{cpu}")).canonicalize() {
                write!(agents, "({cpu:?}, include_bytes!({:?})),", path.to_string_lossy())?;
            }
        }
        if agents.is_empty() {
            return Err(format!("QUORATE_AGENTS is {folder}, which has no quorate-agent-amd64 or -arm64").into());
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("agents.rs"), format!("&[{agents}]"))?)
}
