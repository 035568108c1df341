//! Weekly windows and frozen days, parsed for the planner.

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, Time},
    tz::{TimeZone, TimeZoneDatabase},
};

use crate::{ClusterSpec, Day, Freeze, Window, problem::Problem};

const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);

pub struct Windows(Vec<OpenHours>);

struct OpenHours {
    days: Vec<Day>,
    start: Time,
    length: SignedDuration,
    zone: TimeZone,
}

fn time_zone(at: &str, name: Option<&str>) -> Result<TimeZone, Problem> {
    let name = name.unwrap_or("UTC");
    TimeZoneDatabase::bundled().get(name).map_err(|_| {
        let message = format!("unknown time zone {name:?}; write one like Europe/Berlin");
        Problem::new(format!("{at}.timeZone"), message)
    })
}

impl Windows {
    pub fn parse(field: &str, windows: &[Window]) -> Result<Self, Problem> {
        let parse = |(index, window)| OpenHours::parse(&format!("{field}[{index}]"), window);
        windows.iter().enumerate().map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// With no window, any time will do.
    pub fn allow(&self, now: Timestamp) -> bool {
        self.0.is_empty() || self.opened_at(now).is_some()
    }

    /// When the latest of the windows that are open now began.
    pub fn opened_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.0.iter().filter_map(|window| window.opened_at(now)).max()
    }
}

impl OpenHours {
    fn parse(at: &str, window: &Window) -> Result<Self, Problem> {
        let start = Time::strptime("%H:%M", &window.start).map_err(|_| {
            let message = format!("{:?} is not a time; write one like \"22:30\"", window.start);
            Problem::new(format!("{at}.start"), message)
        })?;
        let field = format!("{at}.duration");
        let length = window.duration.length(&field)?;
        if length.is_zero() || length > WEEK {
            return Err(Problem::new(field, "a window lasts more than 0s and at most 168h"));
        }
        let zone = time_zone(at, window.time_zone.as_deref())?;
        Ok(Self { days: window.days.clone(), start, length, zone })
    }

    /// A window belongs to the day on which it starts, and may run into the following ones.
    fn opened_at(&self, now: Timestamp) -> Option<Timestamp> {
        let today = now.to_zoned(self.zone.clone()).date();
        let days = std::iter::successors(Some(today), |day| day.yesterday().ok()).take(9);
        let is_listed = |date: &Date| {
            let weekday = date.weekday().to_monday_zero_offset();
            self.days.is_empty() || self.days.iter().any(|day| *day as i8 == weekday)
        };
        days.filter(is_listed)
            .filter_map(|day| self.zone.to_timestamp(day.to_datetime(self.start)).ok())
            .find(|start| (SignedDuration::ZERO..self.length).contains(&now.duration_since(*start)))
    }
}

/// A Cluster's `maintenance`.
pub struct Calendar {
    pub windows: Windows,
    freezes: Vec<(Date, Date, TimeZone)>,
}

impl Calendar {
    /// The last day of the freeze that is in force, if one is.
    pub fn frozen_until(&self, now: Timestamp) -> Option<Date> {
        let in_force = self.freezes.iter().filter(|(first, last, zone)| {
            (*first..=*last).contains(&now.to_zoned(zone.clone()).date())
        });
        in_force.map(|(_, last, _)| *last).max()
    }
}

pub fn maintenance(spec: &ClusterSpec) -> Result<Calendar, Problem> {
    let asked = &spec.maintenance;
    let freezes = asked.freezes.iter().enumerate().map(freeze).collect::<Result<_, _>>()?;
    Ok(Calendar { windows: Windows::parse("spec.maintenance.windows", &asked.windows)?, freezes })
}

pub fn hibernation_schedule(spec: &ClusterSpec) -> Result<Windows, Problem> {
    Windows::parse("spec.hibernation.schedule", &spec.hibernation.schedule)
}

fn freeze((index, freeze): (usize, &Freeze)) -> Result<(Date, Date, TimeZone), Problem> {
    let at = format!("spec.maintenance.freezes[{index}]");
    let day = |name: &str, text: &String| {
        Date::strptime("%Y-%m-%d", text).map_err(|_| {
            let message = format!("{text:?} is not a date; write one like \"2030-12-24\"");
            Problem::new(format!("{at}.{name}"), message)
        })
    };
    let first = day("from", &freeze.from)?;
    let last = freeze.to.as_ref().map_or(Ok(first), |text| day("to", text))?;
    if last < first {
        let message = format!("it is before {first}; write the freeze's last day");
        return Err(Problem::new(format!("{at}.to"), message));
    }
    Ok((first, last, time_zone(&at, freeze.time_zone.as_deref())?))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn calendar(asked: Value) -> Result<Calendar, Problem> {
        maintenance(&serde_json::from_value(json!({ "maintenance": asked })).unwrap())
    }

    #[test]
    fn a_freeze_covers_whole_days_in_its_own_zone() {
        let freeze = json!({ "from": "2030-12-24", "to": "2030-12-26", "timeZone": "Asia/Tokyo" });
        let calendar = calendar(json!({ "freezes": [freeze] })).unwrap();
        let is_frozen = |time: &str| calendar.frozen_until(time.parse().unwrap()).is_some();
        assert!(!is_frozen("2030-12-23T14:59:59Z") && is_frozen("2030-12-23T15:00:00Z"));
        assert!(is_frozen("2030-12-26T14:59:59Z") && !is_frozen("2030-12-26T15:00:00Z"));
    }

    #[test]
    fn a_mistake_names_its_field_and_the_fix() {
        let window = json!({ "start": "22:00", "duration": "1h", "timeZone": "Berlin" });
        for (asked, message) in [
            (json!({ "windows": [window] }), "windows[0].timeZone: unknown time zone"),
            (json!({ "freezes": [{ "from": "24.12.2030" }] }), "freezes[0].from: \"24.12"),
            (json!({ "freezes": [{ "from": "2030-02-30" }] }), "freezes[0].from: \"2030-02"),
            (json!({ "freezes": [{ "from": "2030-02-02", "to": "2030-02-01" }] }), "freezes[0].to"),
        ] {
            let problem = calendar(asked).err().unwrap().to_string();
            assert!(problem.starts_with(&format!("spec.maintenance.{message}")), "{problem}");
            assert!(problem.contains("; write"), "{problem}");
        }
    }
}
