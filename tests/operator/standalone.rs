//! `whenready apply` and `whenready delete`, which need no operator.

mod arrival;
mod failures;
mod hand_over;
mod kubeconfigs;
mod pruning;
mod resuming;
