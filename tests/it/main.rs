//! The real binary against real git, etcd and kube-apiserver.

mod support;

mod addons;
mod adopt;
mod apply;
mod commands;
mod comment;
mod daemon;
mod drift;
mod format1;
mod git;
mod infrastructure;
mod kamaji;
mod machineconfig;
mod metal;
mod metal_import;
mod operations;
mod preview;
mod providers;
mod rollouts;
mod safety;
mod secrets;
mod trust;
mod vault;
mod viti;
