//! Kubernetes' quantities, such as `500m` and `80Gi`.

use std::collections::BTreeMap;

/// By name, in thousandths.
pub type Resources = BTreeMap<String, i64>;

/// In thousandths, rounded up, as Kubernetes does.
pub fn parse(text: &str) -> Option<i128> {
    let (sign, text) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let place = |all: &[&str]| {
        all.iter().position(|own| *own == suffix).and_then(|at| i32::try_from(at).ok())
    };
    let (twos, tens) = match (
        place(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]),
        place(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]),
    ) {
        (Some(at), _) => (10 * at, 0),
        (_, Some(at)) => (0, 3 * at - 9),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
    };
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << twos)?;
    let tens = tens + 3 - i32::try_from(fraction.len()).ok()?;
    let scale = 10_u128.checked_pow(tens.unsigned_abs())?;
    let size = if tens < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? };
    Some(sign * i128::try_from(size).ok()?)
}

/// An amount that cannot be read, or is beyond any machine, counts as too much for all of them.
pub fn resources<'a>(amounts: impl IntoIterator<Item = (&'a String, &'a String)>) -> Resources {
    const HUGE: i64 = i64::MAX >> 2;
    let amount = |text| {
        parse(text).and_then(|own| i64::try_from(own).ok()).map_or(HUGE, |own| own.clamp(0, HUGE))
    };
    amounts.into_iter().map(|(name, text)| (name.clone(), amount(text))).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_reads_as_kubernetes_reads_it() {
        let good = [
            ("500m", 500),
            ("1.5", 1500),
            (".5Ki", 512_000),
            ("2E", 2 * 10_i128.pow(21)),
            ("1e3", 1_000_000),
            ("1n", 1),
            ("-2k", -2_000_000),
        ];
        for (text, thousandths) in good {
            assert_eq!(super::parse(text), Some(thousandths), "{text}");
        }
        for bad in ["", "Gi", "1GB", "1.2.3", "1e999", "1 Gi", "1e100"] {
            assert_eq!(super::parse(bad), None, "{bad}");
        }
    }
}
