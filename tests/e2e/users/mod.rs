//! Clients that the file lists, and the exports that they use.

mod full;

use crate::support::{Lab, Output, Running};

const HOSTS: [usize; 3] = [1, 2, 3];
const APP: &str = "{name: app, write: /app/, read: /shared/}";
const WEB: &str = "{name: web, write: /web/, password: {file: password}}";
const KUBE: &str = "{name: kube, admin: true}";
/// It has all that a shell or YAML could misread.
const PASSWORD: &str = "Zq9 'x' \"y\" $z: #\\é";

/// A shell's line that runs the real etcdctl with nothing but an export's env file.
fn client_command(name: &str, args: &str) -> String {
    format!("set -a; . {name}/{name}.env; exec etcdctl --dial-timeout 20s --command-timeout 30s {args}")
}

impl Lab {
    /// The file's line for these clients. It writes the file `password`, unless that is there.
    pub fn clients(&self, clients: &[&str]) -> String {
        if !self.path("password").exists() {
            std::fs::write(self.path("password"), format!("{PASSWORD}\r\n")).unwrap();
        }
        format!("clients: [{}]\n", clients.join(", "))
    }

    /// Writes a `cluster.yml` with these hosts, settings and clients.
    pub fn list_clients(&self, hosts: &[usize], settings: &str, clients: &[&str]) {
        self.write_file(&(self.file(hosts, settings) + &self.clients(clients)));
    }

    /// Runs Quorate with `args`, which are split at spaces, and checks that it keeps the password to itself.
    #[track_caller]
    fn run(&self, args: &str) -> Output {
        self.quorate(&args.split(' ').collect::<Vec<_>>()).never_says("Zq9")
    }

    /// Exports a client to a folder with its name. Returns whether it got a new certificate.
    #[track_caller]
    pub fn export_client(&self, name: &str) -> bool {
        self.run(&format!("export client {name} --dir {name} -o json")).ok().json()["issued"] == true
    }

    #[track_caller]
    pub fn as_exported(&self, name: &str, args: &str) -> Output {
        self.shell(&client_command(name, args))
    }

    /// Asks the JSON gateway on a host, with the certificate of `web`. `flags` are curl's.
    fn post(&self, host: usize, path: &str, flags: &[&str], body: &serde_json::Value) -> String {
        let mut curl = self.command("curl");
        curl.args("-sS --noproxy * --cacert web/ca.pem --cert web/web.pem --key web/web-key.pem".split(' '));
        curl.args(flags).args(["-d", &body.to_string(), &format!("https://{}:2379/v3/{path}", self.address(host))]);
        Running::start(&mut curl).finish().ok().stdout
    }

    /// [`APP`], [`WEB`] and [`KUBE`] can each do what the file says, and no more.
    #[track_caller]
    fn assert_access(&self) {
        self.etcdctl("put /shared/key for-all").ok();
        for (name, other) in [("app", "web"), ("web", "app")] {
            self.as_exported(name, &format!("put /{name}/key mine")).ok();
            self.as_exported(name, &format!("get --prefix /{name}/")).ok().says("mine");
            let outside = [format!("put /{other}/key x"), format!("get /{other}/key"), format!("put /{name}0 x")];
            let as_root = ["put /shared/key x", "get --prefix /", "user list", "auth disable"];
            for args in outside.iter().map(String::as_str).chain(as_root) {
                self.as_exported(name, args).exits(1).says("permission denied");
            }
        }
        self.as_exported("app", "get /shared/key").ok().says("for-all");
        self.as_exported("web", "get /shared/key").exits(1).says("permission denied");
        self.as_exported("kube", &format!("compact {}", self.revision())).ok();
    }
}

#[test]
fn clients_get_what_the_file_says_and_their_exports_follow_the_members() {
    let lab = Lab::up(2);
    lab.list(&[1], "");
    lab.run("up").ok();
    lab.run("cert issue stray --out stray").ok();
    lab.etcdctl("user add by-hand --no-password").ok();

    lab.list_clients(&[1], "", &[APP, WEB, KUBE]);
    lab.run("up --yes").exits(3).says("stray would be locked out").says("Nothing was changed");
    lab.run("cert revoke stray").ok();
    assert_eq!(["app", "web", "kube", "app"].map(|name| lab.export_client(name)), [true, true, true, false]);
    lab.run("plan").ok().says("read and write /app/, read /shared/");
    let steps = ["reload etcd-h1", "grant root", "grant app", "grant web", "grant kube", "enable authentication"];
    assert_eq!(lab.up_as_planned(&[]), steps);
    lab.assert_access();
    let auth = lab.etcdctl("auth status").ok().stdout;
    lab.run("up -v").ok().says("Nothing to change").says("left alone: by-hand");
    assert_eq!(lab.etcdctl("auth status").ok().stdout, auth, "an `up` with no change has edited a user");
    lab.shell("grep -r Zq9 cluster.quorate").exits(1);

    lab.run("export prometheus").ok();
    let key = lab.read("app/app-key.pem");
    lab.shell("mv kube elsewhere").ok();
    lab.list_clients(&[1, 2], "", &[APP, WEB, KUBE]);
    lab.run("up").ok().says("kube has old endpoints");
    for file in ["app/endpoints.txt", "web/web.env", "cluster.quorate/prometheus/scrape.yml"] {
        assert!(lab.read(file).contains(lab.address(2)), "{file}");
    }
    assert_eq!(lab.read("app/app-key.pem"), key);
    lab.run("status").ok().says("quorate export client kube").never_says("app has old");
    lab.run("export client kube --dir elsewhere").ok().says("Kept");
    lab.run("status").ok().never_says("old endpoints");

    lab.list_clients(&[1, 2], "", &[WEB, KUBE]);
    lab.run("up").exits(3).says("certificates will be revoked");
    lab.run("up --yes").ok().says("`quorate restart` ends it").says("ends the tokens of web");
    assert_eq!(lab.run("cert check -o json").ok().json()["revoked"][0]["name"], "app");
    assert_eq!(lab.etcdctl("user list").ok().stdout, "by-hand\nkube\nroot\nweb\n");

    lab.list(&[1, 2], "");
    lab.run("up --yes").exits(3).says("--allow auth-off");
    assert_eq!(lab.up_as_planned(&["--allow", "auth-off"]).pop().unwrap(), "disable authentication");
    lab.as_exported("web", "put /anywhere x").ok();
    assert_eq!(lab.etcdctl("user list").ok().stdout, "by-hand\nroot\n");
}
