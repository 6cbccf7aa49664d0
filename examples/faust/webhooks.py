"""Post webhooks, and retry failed ones with backoff. Run: faust -A webhooks worker --without-web -l info"""

import os

import aiohttp
import faust

from delay_plugin.faust import Delay

# From the operator and never from a record, so that producers cannot make this app call other hosts.
URL = os.environ.get("WEBHOOK_URL", "http://localhost:8000/hook")


class Webhook(faust.Record):
    event: str
    order_id: str


app = faust.App("webhooks", broker=os.environ.get("BROKER", "kafka://localhost:9092"))
delay = Delay(app, name=os.environ.get("DELAY_PLUGIN_NAME", "delay")).run_engine(["webhooks"])
# Faust creates internal topics.
webhooks = app.topic("webhooks", key_type=str, value_type=Webhook, internal=True)
failed = app.topic("webhooks-failed", internal=True)


@app.agent(webhooks)
async def post(stream):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10), raise_for_status=True) as session:
        async for event in stream.events():
            body = {"event": event.value.event, "order_id": event.value.order_id}
            try:
                async with session.post(URL, json=body):
                    pass
            except (aiohttp.ClientError, TimeoutError) as error:
                # Only the type: the error's text has the URL, which may hold a token.
                reason = type(error).__name__
                await delay.retry(event, attempts=4, backoff="1s", give_up_to=failed, reason=reason)
