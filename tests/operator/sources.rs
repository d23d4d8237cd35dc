//! Git, Kustomize and signatures.

mod encrypted_files;
mod git;
mod git_charts;
mod git_fleets;
mod kustomize;
mod signatures;
mod ssh;
mod untrusted;
