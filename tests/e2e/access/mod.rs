//! SSH set-ups, Docker daemons, registries and networks.

mod doctor;
mod full;
mod host_keys;
mod kit;
mod logins;
mod networks;
mod odd_text;
mod registries;
mod routes;
mod secrets;
mod settings;
mod sockets;
