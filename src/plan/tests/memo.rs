//! Remembers the digests of containers, which would otherwise take a third of the simulation's time.

use std::cell::RefCell;

use crate::model::{ClusterId, Definition, Life, Node, Release, Settings};

/// All that a digest depends on.
type Key<'a> = ((ClusterId, Definition), &'a str, &'a Settings, &'a Node, &'a Life, &'a Release);
type Entry = ((ClusterId, Definition), String, Settings, Node, Life, Release, String);

thread_local! {
    /// The last for each node.
    static DIGESTS: RefCell<Vec<Entry>> = RefCell::default();
}

pub fn digest(key: Key, compute: impl FnOnce() -> String) -> String {
    DIGESTS.with_borrow_mut(|all| {
        if let Some(known) = all.iter().find(|it| (it.0, &*it.1, &it.2, &it.3, &it.4, &it.5) == key) {
            return known.6.clone();
        }
        let ((cluster, trust, settings, node, life, release), digest) = (key, compute());
        all.retain(|it| it.0 == cluster && it.3.name != node.name);
        all.push((
            cluster,
            trust.into(),
            settings.clone(),
            node.clone(),
            life.clone(),
            release.clone(),
            digest.clone(),
        ));
        digest
    })
}
