//! Lua scripts and functions.

mod libraries;
