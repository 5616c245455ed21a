//! Reads `cluster.yml` into a [`Spec`](crate::model::Spec).
