//! The program of the last release, built from the repository's history unless `QUORATE_RELEASED` names it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{Lab, Output, Running};

const COMMIT: &str = "c1dd139";

/// Under another package name and as an example, it shares every built dependency and overwrites nothing of this build.
const BUILD: &str = r#"
if [ ! -e "$SOURCE/examples/released.rs" ]; then
    mkdir -p "$SOURCE"
    git -c safe.directory='*' archive "$COMMIT" | tar -x -C "$SOURCE"
    sed -i 's/^name = "quorate"$/name = "quorate-released"/' "$SOURCE/Cargo.toml" "$SOURCE/Cargo.lock"
    printf '\n[lib]\nname = "quorate"\n\n[workspace]\n' >>"$SOURCE/Cargo.toml"
    mv "$SOURCE/src/main.rs" "$SOURCE/examples/released.rs"
fi
cd "$SOURCE"
"$CARGO" build --quiet --example released --target-dir "$TARGET"
"#;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(program) = std::env::var_os("QUORATE_RELEASED") {
        return program.into();
    }
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let target = scratch.parent().unwrap();
    let mut build = Command::new("bash");
    build.args(["-euo", "pipefail", "-c", BUILD]).current_dir(env!("CARGO_MANIFEST_DIR"));
    build
        .envs([("COMMIT", COMMIT), ("CARGO", env!("CARGO"))])
        .env("TARGET", target)
        .env("SOURCE", scratch.join(COMMIT));
    // The test may run under sudo, whose PATH has no rustc.
    build.env("RUSTC", Path::new(env!("CARGO")).with_file_name("rustc"));
    assert!(build.status().unwrap().success(), "can't build commit {COMMIT}; a shallow clone lacks it");
    target.join("debug/examples/released")
});

impl Lab {
    /// Runs the last release's program as the operator. Only `full` tests may use it.
    #[track_caller]
    pub fn released(&self, args: &[&str]) -> Output {
        self.start_released(args).finish()
    }

    pub fn start_released(&self, args: &[&str]) -> Running {
        Running::start(self.command(PROGRAM.to_str().unwrap()).args(args))
    }
}
