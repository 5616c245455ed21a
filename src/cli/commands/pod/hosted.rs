//! `quorate pod self-hosted`: prints a Pod, or its Secret.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use quorate_adapters::util::random;
use quorate_core::model::{Address, Code, Diagnostic, EtcdVersion, Image};
use quorate_kube::certificates::{Certificates, Cluster};
use quorate_kube::hosted::{Beginning, HostedPod, Placement, secret};
use quorate_kube::{Endpoint, Run};

use super::print_object;
use crate::cli::Invocation;

type Pair = (String, String);

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name
    #[arg(long, value_name = "NAME", value_parser = label)]
    cluster: String,
    /// The Pod's and the Secret's namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system", value_parser = label)]
    namespace: String,
    /// The Pod founds a cluster; for the Secret, a missing CA is made
    #[arg(long, conflicts_with = "endpoints", required_unless_present_any = ["endpoints", "print_secret"])]
    new_cluster: bool,
    /// The Secret that holds the certificates [default: the cluster's name and -tls]
    #[arg(long, value_name = "NAME", value_parser = subdomain)]
    tls_secret: Option<String>,
    #[command(flatten)]
    pod: PodArgs,
    /// Print the Secret instead of a Pod
    #[arg(long, requires_all = ["cert_dir", "address"], conflicts_with = "PodArgs")]
    print_secret: bool,
    /// For the Secret: the folder that keeps the CA, as etcd/ca.crt and etcd/ca.key
    #[arg(long, value_name = "DIR", requires = "print_secret", conflicts_with = "PodArgs")]
    cert_dir: Option<PathBuf>,
    /// For the Secret: each node's IP address, and any other name that clients use
    #[arg(
        long,
        value_name = "ADDRESSES",
        value_delimiter = ',',
        requires = "print_secret",
        conflicts_with = "PodArgs"
    )]
    address: Vec<Address>,
}

#[derive(clap::Args)]
struct PodArgs {
    /// The name of the member and its Pod
    #[arg(long, value_parser = label, required_unless_present = "print_secret")]
    name: Option<String>,
    /// The Pod joins the cluster at these client URLs
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    endpoints: Vec<Endpoint>,
    /// A new cluster's token [default: a random one]
    #[arg(long, conflicts_with = "endpoints", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    token: Option<String>,
    /// An image of Quorate, for the init containers
    #[arg(long, value_name = "IMAGE", required_unless_present = "print_secret")]
    quorate_image: Option<Image>,
    /// etcd's image [default: the official one]
    #[arg(long)]
    image: Option<Image>,
    /// etcd's version, if the image's tag doesn't say
    #[arg(long, value_name = "VERSION", requires = "image")]
    etcd_version: Option<EtcdVersion>,
    /// One more flag for etcd
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    extra_arg: Vec<Pair>,
    /// Resource requests, such as cpu=100m,memory=1Gi
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = resource)]
    requests: Vec<Pair>,
    /// Resource limits, in the same form
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = resource)]
    limits: Vec<Pair>,
    /// Labels that the node must have
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    node_selector: Vec<Pair>,
    /// A taint to tolerate
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]", value_parser = toleration)]
    toleration: Vec<Toleration>,
    /// The object that owns the Pod
    #[arg(long, value_name = "APIVERSION/KIND/NAME/UID", value_parser = owner)]
    owner: Option<OwnerReference>,
}

pub fn run(args: Args, invocation: &Invocation, run: &Run) -> Result<(), Diagnostic> {
    let Args { cluster, namespace, pod, .. } = args;
    let secret_name = args.tls_secret.unwrap_or_else(|| format!("{cluster}-tls"));
    if let Some(folder) = &args.cert_dir {
        let mut certificates =
            Certificates::open(folder, if args.new_cluster { Cluster::New } else { Cluster::Existing }).map_err(
                |diagnostic| diagnostic.hint("for a cluster that doesn't exist yet, `--new-cluster` makes the CA"),
            )?;
        let metadata = ObjectMeta { name: Some(secret_name), namespace: Some(namespace), ..ObjectMeta::default() };
        let secret = secret(metadata, &cluster, &args.address, &certificates)?;
        certificates.credentials()?;
        certificates.save(run)?;
        return print_object(&secret, invocation);
    }
    let (Some(name), Some(quorate_image)) = (pod.name, pod.quorate_image) else {
        return Err(Diagnostic::new(Code::Usage, "a Pod needs --name and --quorate-image"));
    };
    let hosted = HostedPod {
        name,
        cluster,
        namespace,
        beginning: if args.new_cluster {
            Beginning::Found { token: pod.token.unwrap_or_else(|| format!("{:032x}", random())) }
        } else {
            Beginning::Join(pod.endpoints)
        },
        image: pod.image.unwrap_or_else(Image::official),
        version: pod.etcd_version,
        quorate_image,
        secret: secret_name,
        args: pod.extra_arg,
        placement: Placement {
            requests: pod.requests,
            limits: pod.limits,
            node_selector: pod.node_selector,
            tolerations: pod.toleration,
            owner: pod.owner,
        },
    };
    print_object(&hosted.pod(run)?, invocation)
}

fn label(text: &str) -> Result<String, &'static str> {
    let is_label = (1..=63).contains(&text.len())
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    is_label.then(|| text.to_owned()).ok_or("give up to 63 lower-case letters and digits, with `-` only inside")
}

fn subdomain(text: &str) -> Result<String, &'static str> {
    text.split('.').try_for_each(|part| label(part).map(drop)).map(|()| text.to_owned())
}

fn pair(text: &str) -> Result<Pair, &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

fn resource(text: &str) -> Result<Pair, &'static str> {
    const UNITS: [&str; 14] = ["", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let (name, amount) = pair(text)?;
    let (number, unit) = amount.split_at(amount.trim_end_matches(char::is_alphabetic).len());
    let is_amount = number.parse::<f64>().is_ok_and(|number| number >= 0.0) && UNITS.contains(&unit);
    is_amount.then_some((name, amount)).ok_or("give an amount such as 500m, 2 or 1Gi")
}

/// As `kubectl taint` writes a taint. With no value it tolerates any, and likewise with no effect.
fn toleration(text: &str) -> Result<Toleration, &'static str> {
    let (taint, effect) = text.split_once(':').map_or((text, None), |(taint, effect)| (taint, Some(effect)));
    let (key, value) = taint.split_once('=').map_or((taint, None), |(key, value)| (key, Some(value)));
    if key.is_empty() || effect.is_some_and(|it| !["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&it)) {
        return Err("give a key, and as the effect NoSchedule, PreferNoSchedule or NoExecute");
    }
    Ok(Toleration {
        key: Some(key.to_owned()),
        operator: Some(if value.is_some() { "Equal" } else { "Exists" }.to_owned()),
        value: value.map(str::to_owned),
        effect: effect.map(str::to_owned),
        ..Toleration::default()
    })
}

fn owner(text: &str) -> Result<OwnerReference, &'static str> {
    match <[String; 4]>::try_from(text.rsplitn(4, '/').map(str::to_owned).collect::<Vec<_>>()) {
        Ok([uid, name, kind, api_version]) if !text.split('/').any(str::is_empty) => {
            Ok(OwnerReference { api_version, kind, name, uid, controller: Some(true), block_owner_deletion: None })
        }
        _ => Err("write it as example.com/v1/EtcdCluster/NAME/UID"),
    }
}
