//! How large and how deep a manifest may be.

/// The size limit of a manifest, after decompression and alias expansion.
pub const MAX_BYTES: usize = 32 << 20;
pub const MAX_DEPTH: usize = 100;
/// No API server takes a larger request.
pub const MAX_OBJECT_BYTES: usize = 3 << 20;
pub const TOO_LARGE: &str = "the manifest is larger than 32 MiB after decompression and alias expansion";
pub const TOO_DEEP: &str = "nested deeper than 100 levels";
