//! The CPU and memory that a member's container may use.

use super::Settings;

/// A container's limits as Docker has them now. `docker update` changes them, and leaves its label as it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub nano_cpus: Option<i64>,
    pub memory: Option<i64>,
}

impl Limits {
    /// A missing limit is no difference: `docker update` lifts none, and Docker drops one that the kernel can't enforce.
    pub fn differ_from(self, settings: &Settings) -> bool {
        // Podman keeps a CPU limit as microseconds in each tenth of a second.
        let coarse = |nano_cpus: Option<i64>| nano_cpus.map(|it| it / 10_000);
        let pairs = [(coarse(self.nano_cpus), coarse(settings.nano_cpus)), (self.memory, settings.memory)];
        pairs.iter().any(|(own, wanted)| own.is_some() && own != wanted)
    }
}
