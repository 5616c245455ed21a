//! SSH set-ups, Docker daemons, registries and networks.
