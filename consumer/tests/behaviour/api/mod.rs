//! The main job, the shape of the calls, and the settings.

mod basics;
mod collections;
mod reentrancy;
mod settings;
mod by_hand;
mod ends;
mod health;
