//! One Workspace's working folder, from `tofu init` to `tofu apply`.

pub mod generate;
pub mod inputs;
pub mod work_dir;
