//! The cases that need an S3 server, or more time than `make test` has.

mod alerts;
mod bucket;
mod changes;
mod defaults;
mod faults;
mod images;
mod recover;
