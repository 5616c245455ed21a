//! SSH set-ups, Docker daemons, registries and networks.

mod doctor;
mod full;
mod host_keys;
pub mod kit;
mod logins;
mod networks;
mod odd_text;
pub mod registries;
mod routes;
mod secrets;
mod settings;
mod sockets;
