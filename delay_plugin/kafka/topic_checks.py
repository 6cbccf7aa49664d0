"""Settings of a deployment's existing topics that could lose a timer."""

from collections.abc import Iterator, Mapping

from delay_plugin.settings import Cluster


def hazards(cluster: Cluster, topic: str, config: Mapping[str, str], replicas: int) -> Iterator[str]:
    """For each such setting: what was found, what it would do, and the command that fixes it."""

    def hazard(key: str, harm: str, safe: str) -> str:
        return (
            f"Topic {topic} has {key}={config[key]}, so {harm}. Fix it with:\n"
            f"  kafka-configs.sh --bootstrap-server {cluster.bootstrap_servers} --alter --entity-type topics "
            f"--entity-name {topic} --add-config {key}={safe}"
        )

    policy = config.get("cleanup.policy", "")
    if topic == cluster.changelog_topic:
        keeps_all = config.get("retention.ms") == "-1" and config.get("retention.bytes", "-1") == "-1"
        if "delete" in policy and not keeps_all:
            yield hazard("cleanup.policy", "retention would delete timers that are still waiting", "compact")
    elif "compact" in policy:
        yield hazard("cleanup.policy", "a record could be dropped for a later one with the same key", "delete")
    # A lone replica has no stale copy that could be elected.
    if replicas > 1 and config.get("unclean.leader.election.enable") == "true":
        yield hazard("unclean.leader.election.enable", "a change of leader could lose committed records", "false")
