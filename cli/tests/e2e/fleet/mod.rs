//! Many machines: pairing, pools, renewal and revocation, through the command line.

mod members;
mod network;
mod pool;
mod rotation;
