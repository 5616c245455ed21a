//! Podman, Docker's releases and settings, other CPUs, and other S3 services.

mod full;
