//! The names of PCI devices, from the database that `lspci` uses.

use std::cell::OnceCell;
use std::collections::HashMap;

use crate::sysfs::SysFs;
use crate::text::Text;

const DATABASES: [&str; 3] = ["usr/share/misc/pci.ids", "usr/share/hwdata/pci.ids", "usr/share/pci.ids"];

/// It is always this machine's database, since a capture has none.
#[derive(Default)]
pub struct ModelNames {
    database: OnceCell<String>,
    known: HashMap<(u16, u16), Text>,
}

impl ModelNames {
    /// The ids themselves if the database is missing or lacks the vendor.
    pub fn get(&mut self, vendor: u16, product: u16) -> Text {
        let read = || DATABASES.iter().find_map(|path| SysFs::live().text(path)).unwrap_or_default();
        let name = || look_up(self.database.get_or_init(read), vendor, product).into();
        self.known.entry((vendor, product)).or_insert_with(name).clone()
    }
}

/// A vendor's line is followed by those of its products, each indented by one tab.
fn look_up(database: &str, vendor: u16, product: u16) -> String {
    let Some((_, section)) = database.split_once(&format!("\n{vendor:04x}  ")) else {
        return format!("{vendor:04x}:{product:04x}");
    };
    let (mut lines, prefix) = (section.lines(), format!("\t{product:04x}  "));
    let vendor_name = lines.next().unwrap_or_default();
    let mut products = lines.take_while(|line| line.starts_with(['\t', '#']));
    products
        .find_map(|line| line.strip_prefix(&prefix))
        .map_or_else(|| format!("{vendor_name} {product:04x}"), From::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_found_only_under_its_own_vendor() {
        let database = "# ids\n0001  One\n\t\t0002 0002  Subsystem\n# note\n\t0002  Card\n0003  Three\n\t0004  Drive\n";
        let names = [(1, 2), (1, 4), (2, 2)].map(|(vendor, product)| look_up(database, vendor, product));
        assert_eq!(names, ["Card", "One 0004", "0002:0002"]);
    }
}
