"""Remind people at their own local time. Usage: python reminders.py [SERVERS [NAME]]"""

import sys
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from delay_plugin import DelayClient

TOPIC = "reminders"


def remind_on_weekdays(delay: DelayClient, user: str, hour: int, zone: str) -> None:
    delay.replace(
        TOPIC, b"stand-up", key=user, id="stand-up", cron=f"0 {hour} * * MON-FRI", zone=zone, expire_after="1h"
    )


def stop_reminding(delay: DelayClient, user: str) -> None:
    delay.cancel(TOPIC, key=user, id="stand-up")


def remind_once(delay: DelayClient, user: str, text: str, local: datetime, zone: str) -> None:
    delay.schedule(TOPIC, text, key=user, at=local, zone=zone)


def main(servers: str = "localhost:9092", name: str = "delay") -> None:
    soon_in_tokyo = datetime.now(ZoneInfo("Asia/Tokyo")).replace(tzinfo=None) + timedelta(seconds=3)
    with DelayClient(servers, name=name) as delay:
        remind_on_weekdays(delay, "user-1", 9, "Europe/Paris")
        remind_on_weekdays(delay, "user-1", 9, "America/New_York")  # Moved: this takes the place of the first.
        remind_once(delay, "user-2", "tea", soon_in_tokyo, "Asia/Tokyo")
    print(f"Scheduled to {TOPIC}: weekdays at 09:00 in New York, and once at {soon_in_tokyo:%H:%M:%S} in Tokyo.")


if __name__ == "__main__":
    main(*sys.argv[1:])
