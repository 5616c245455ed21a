//! `status`, `doctor` and `up` call no broken cluster healthy, and say what is wrong with it.

mod full;
