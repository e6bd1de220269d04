//! The main job, the shape of the calls, and the settings.

mod basics;
mod by_hand;
mod collections;
mod ends;
mod health;
mod reentrancy;
mod settings;
