//! The names of PCI devices, from the database that `lspci` uses.

use std::cell::OnceCell;
use std::collections::HashMap;

use crate::sysfs::SysFs;
use crate::text::Text;

const DATABASES: [&str; 3] = ["usr/share/misc/pci.ids", "usr/share/hwdata/pci.ids", "usr/share/pci.ids"];

/// It is always this machine's database, since a capture has none.
#[derive(Default)]
pub struct ModelNames {
    database: OnceCell<PciDatabase>,
    known: HashMap<(u16, u16), Text>,
}

impl ModelNames {
    /// The ids themselves if the database is missing or lacks the vendor.
    pub fn get(&mut self, vendor: u16, product: u16) -> Text {
        let read = || PciDatabase::new(DATABASES.iter().find_map(|path| SysFs::live().text(path)).unwrap_or_default());
        let name = || self.database.get_or_init(read).look_up(vendor, product).into();
        self.known.entry((vendor, product)).or_insert_with(name).clone()
    }
}

/// A vendor's line is followed by those of its products, each indented by one tab.
pub struct PciDatabase {
    text: String,
    /// Where each vendor's line begins.
    vendors: HashMap<u16, usize>,
}

impl PciDatabase {
    pub fn new(text: String) -> Self {
        let vendor = |start: usize| Some((u16::from_str_radix(text.get(start..start + 4)?, 16).ok()?, start));
        let vendors = text.match_indices('\n').filter_map(|(end, _)| vendor(end + 1)).collect();
        Self { text, vendors }
    }

    pub fn look_up(&self, vendor: u16, product: u16) -> String {
        let Some(&start) = self.vendors.get(&vendor) else { return format!("{vendor:04x}:{product:04x}") };
        let mut lines = self.text[start + 4..].lines();
        let prefix = format!("\t{product:04x}  ");
        let vendor_name = lines.next().unwrap_or_default().trim();
        let name = lines.take_while(|line| line.starts_with(['\t', '#'])).find_map(|line| line.strip_prefix(&prefix));
        name.map_or_else(|| format!("{vendor_name} {product:04x}"), From::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_found_only_under_its_own_vendor() {
        let database = "# ids\n0001  One\n\t\t0002 0002  Subsystem\n# note\n\t0002  Card\n0003  Three\n\t0004  Drive\n";
        let names = [(1, 2), (1, 4), (2, 2)]
            .map(|(vendor, product)| PciDatabase::new(database.into()).look_up(vendor, product));
        assert_eq!(names, ["Card", "One 0004", "0002:0002"]);
    }
}
