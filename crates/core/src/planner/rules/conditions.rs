//! What must hold along the whole route of a change of version, checked before the first member restarts.

use crate::model::{Code, Diagnostic, EtcdVersion, Release, VersionInfo, WayBack};
use crate::planner::view::View;
use crate::planner::{Flow, stop};

/// Breaks until every host has every image of the route, or with a refusal.
pub fn check(view: &View) -> Flow {
    let upgrade_path = &view.upgrade_path;
    let Some(target) = upgrade_path.target else { return Flow::Continue(()) };
    let mut releases = upgrade_path.running.into_iter().chain(upgrade_path.oldest);
    if upgrade_path.pending().is_none() && releases.all(|release| release.version.minor() == target.minor()) {
        return Flow::Continue(());
    }
    // So far the target may be only what a tag claims.
    view.on_target().fetch_image(view.nodes.in_file())?;
    let route = upgrade_path.route(&view.goal.file)?;
    for release in &route {
        match way_back(view, release) {
            Some(way) => going_back(view, release, way)?,
            None if Some(release.version.minor()) == upgrade_path.minor() => {}
            None => going_up(view, release.version)?,
        }
    }
    route.iter().try_for_each(|release| view.on(release).fetch_image(view.nodes.in_file()))
}

/// How the cluster would go back to this release, if it is of the minor below.
pub fn way_back(view: &View, older: &Release) -> Option<WayBack> {
    let way = view.upgrade_path.running?.version.way_back_to(older.version)?;
    let has_auth = uses(view, |it| it.has_auth);
    Some(if way == WayBack::CompatibleFlag && has_auth { WayBack::Restore } else { way })
}

fn uses(view: &View, feature: impl Fn(&VersionInfo) -> bool) -> bool {
    view.observed.answers.values().any(|answer| feature(&answer.version_info))
}

const MOVE_V2_KEYS: &str = "copy them to the v3 store, and delete them through the v2 API";

fn going_up(view: &View, version: EtcdVersion) -> Flow {
    let Some(upgrade_step) = version.upgrade_step() else { return Flow::Continue(()) };
    let has_v2_keys = uses(view, |it| it.has_v2_keys);
    let ends_with_v2 = view.upgrade_path.target.is_some_and(EtcdVersion::has_v2_api);
    let (why, hint) = if upgrade_step.needs_auth_off && uses(view, |it| it.has_auth) {
        (
            "members can't roll to it while etcd's authentication is on",
            "run `quorate etcdctl auth disable`, then `quorate up`, and enable it again".to_owned(),
        )
    } else if upgrade_step.needs_no_v2_data && has_v2_keys {
        ("it won't start while the v2 store holds keys", MOVE_V2_KEYS.to_owned())
    } else if upgrade_step.turns_v2_off && has_v2_keys && ends_with_v2 && !view.settings.is_set("enable-v2") {
        (
            "the v2 store holds keys, and it turns the v2 API off",
            format!("set `enable-v2` in `extra_args` in {}: true to keep serving them, or false", view.goal.file),
        )
    } else {
        return Flow::Continue(());
    };
    let message = format!("can't upgrade to etcd {}.{}: {why}", version.major, version.minor);
    stop(Diagnostic::new(Code::Version, message).hint(hint))
}

fn going_back(view: &View, older: &Release, way: WayBack) -> Flow {
    let version = older.version;
    if way == WayBack::Restore && uses(view, |it| it.has_v2_keys) {
        let message = format!("can't go back to etcd {version}: the v2 store holds keys, and a snapshot has none");
        return stop(Diagnostic::new(Code::Version, message).hint(MOVE_V2_KEYS));
    }
    let Some(running) = view.upgrade_path.running.filter(|_| !view.goal.allow_downgrade) else {
        return Flow::Continue(());
    };
    let how = match way {
        WayBack::Restore => {
            "every member would stop, and start again from a snapshot that has every write but those to the v2 store"
        }
        WayBack::CompatibleFlag | WayBack::DowngradeCall => "the members would restart one at a time",
    };
    let message = format!("{} asks for etcd {version}, and the cluster runs {}", view.goal.file, running.version);
    stop(
        Diagnostic::new(Code::Downgrade, message)
            .cause(how)
            .hint("if the file is right, run `quorate up --allow downgrade`"),
    )
}
