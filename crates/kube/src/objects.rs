//! Small Kubernetes objects that both kinds of Pod are made of.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{EnvVar, HostPathVolumeSource, Volume, VolumeMount};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

pub fn map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Nothing for an empty list or map, which keeps it out of the manifest.
pub fn unless_empty<T: Default + PartialEq>(collection: T) -> Option<T> {
    (collection != T::default()).then_some(collection)
}

pub fn quantities(pairs: impl IntoIterator<Item = (String, String)>) -> Option<BTreeMap<String, Quantity>> {
    unless_empty(pairs.into_iter().map(|(name, amount)| (name, Quantity(amount))).collect())
}

pub fn variable(name: &str, value: &str) -> EnvVar {
    EnvVar { name: name.to_owned(), value: Some(value.to_owned()), ..EnvVar::default() }
}

pub fn host_folder(name: &str, path: &str) -> Volume {
    let source = HostPathVolumeSource { path: path.to_owned(), type_: Some("DirectoryOrCreate".to_owned()) };
    Volume { name: name.to_owned(), host_path: Some(source), ..Volume::default() }
}

pub fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount { name: name.to_owned(), mount_path: path.to_owned(), ..VolumeMount::default() }
}

pub fn read_only(mount: VolumeMount) -> VolumeMount {
    VolumeMount { read_only: Some(true), ..mount }
}
