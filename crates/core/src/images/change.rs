//! Whether a Batch pool that exists is to get another image.

use super::choice::{self, PoolImage};
use super::fit::suits;
use crate::config::deploy::Image;
use crate::config::{Config, Source};

/// An image that nobody named replaces `present` only where that does not suit the pool's new size.
pub fn next(config: &Config, source: &Source, present: &Image, gets_new_size: bool) -> Option<PoolImage> {
    let is_unfit = || choice::series_of_pool(config, source).is_some_and(|series| !suits(&series, present));
    choice::of_pool(config, source).filter(|wanted| {
        !wanted.image.in_full().eq_ignore_ascii_case(&present.in_full())
            && (wanted.is_named || (gets_new_size && is_unfit()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_keeps_its_image_unless_another_is_named_or_its_new_size_needs_one() {
        const PLAIN: &str = "canonical:ubuntu-24_04-lts:server";
        // The table, the present image, whether the size is new, and the next image.
        let table = [
            ("vm_size = 'Standard_D8s_v5'", "me:mine:1", true, ""),
            ("vm_size = 'Standard_NC24ads_A100_v4'", PLAIN, false, ""),
            ("vm_size = 'Standard_NC24ads_A100_v4'", PLAIN, true, "microsoft-dsvm:ubuntu-hpc:2404"),
            ("image = 'Me:Mine:1'", "me:mine:1:latest", false, ""),
            ("image = 'me:mine:1:2.0'", "me:mine:1:1.0", false, "me:mine:1:2.0"),
        ];
        for (keys, present, gets_new_size, expected) in table {
            let text = format!(
                "cluster = 'c'\nbatch.m.endpoint = 'x.example'\nslurm.controllers = ['h']\n[pools.a]\nmax_nodes = 1\n{keys}"
            );
            let config = Config::parse(&text, "/azbatch.toml".as_ref()).unwrap();
            let present = Image::try_from(present.to_owned()).unwrap();
            let next = next(&config, &config.node_sets[0].sources[0], &present, gets_new_size);
            assert_eq!(next.map(|it| it.image.in_full()).unwrap_or_default(), expected, "{keys}");
        }
    }
}
