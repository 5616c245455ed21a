mod failures;
mod shared_hosts;
