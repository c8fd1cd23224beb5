//! Writing results into docs/performance.md and its chart.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

/// One workload on some setups.
pub struct Row {
    pub title: &'static str,
    /// Keys a second.
    pub memcached: f64,
    pub ratios: Vec<f64>,
}

fn path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", "docs", name].iter().collect()
}

pub fn table(columns: &[&str], rows: &[Row]) -> String {
    let mut text = format!("| Workload | memcached, keys/s | {} |\n", columns.join(" | "));
    text += &format!("| --- |{}\n", " ---: |".repeat(columns.len() + 1));
    for Row { title, memcached, ratios } in rows {
        let cells: Vec<_> = ratios.iter().map(|ratio| format!("{ratio:.2}")).collect();
        let rate = if *memcached < 1e4 { format!("{memcached:.0}") } else { format!("{:.0}k", memcached / 1e3) };
        text += &format!("| {title} | {rate} | {} |\n", cells.join(" | "));
    }
    text
}

/// Replaces what the page has between `<!-- NAME -->` and `<!-- end -->`.
pub fn publish(name: &str, text: &str) {
    let (page, marker) = (fs::read_to_string(path("performance.md")).unwrap(), format!("<!-- {name} -->\n"));
    let (before, rest) = page.split_once(&marker).expect("the page has a place for each table");
    let (_, after) = rest.split_once("<!-- end -->").expect("each place has an end");
    fs::write(path("performance.md"), format!("{before}{marker}{text}<!-- end -->{after}")).unwrap();
}

/// One group of bars for each row, against a line that stands for memcached.
pub fn publish_chart(columns: &[&str], rows: &[Row]) {
    const COLOURS: [&str; 4] = ["#999999", "#0072b2", "#56b4e9", "#d55e00"];
    const BAR: usize = 14;
    const TOP: usize = 56;
    const LEFT: f64 = 250.0;
    let group = (columns.len() + 1) * BAR;
    let height = TOP + rows.len() * group;
    let scale = 440.0 / rows.iter().flat_map(|row| &row.ratios).fold(1.0, |most: f64, &ratio| most.max(ratio));
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 750 {height}' font-family='sans-serif' font-size='12'>\n\
         <title>Throughput per core, as a multiple of one memcached's</title>\n\
         <rect width='750' height='{height}' fill='white'/>\n"
    );
    let mut draw = |element: String| writeln!(svg, "{element}").unwrap();
    for (place, (title, colour)) in columns.iter().zip(COLOURS).enumerate() {
        let x = 20 + place * 180;
        draw(format!("<rect x='{x}' y='12' width='12' height='12' fill='{colour}'/>"));
        draw(format!("<text x='{}' y='22'>{title}</text>", x + 18));
    }
    let one = LEFT + scale;
    draw(format!("<path d='M{one:.0} {}V{height}' stroke='#bbb' stroke-dasharray='4'/>", TOP - 6));
    draw(format!("<text x='{one:.0}' y='{}' text-anchor='middle'>one memcached, one copy</text>", TOP - 10));
    for (place, row) in rows.iter().enumerate() {
        let top = TOP + place * group;
        draw(format!("<text x='{}' y='{}' text-anchor='end'>{}</text>", LEFT - 10.0, top + group / 2 - 3, row.title));
        for (bar, (ratio, colour)) in row.ratios.iter().zip(COLOURS).enumerate() {
            let (y, width) = (top + bar * BAR, ratio * scale);
            draw(format!("<rect x='{LEFT}' y='{y}' width='{width:.0}' height='{}' fill='{colour}'/>", BAR - 2));
            draw(format!("<text x='{:.0}' y='{}'>{ratio:.2}</text>", LEFT + width + 5.0, y + BAR - 4));
        }
    }
    fs::write(path("performance.svg"), svg + "</svg>\n").unwrap();
}
