import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses all but a few topic settings, as managed services do. */
public class ManagedPolicy implements CreateTopicPolicy {
    private static final Set<String> ALLOWED =
            Set.of("cleanup.policy", "max.message.bytes", "message.timestamp.type", "retention.ms");

    @Override
    public void validate(RequestMetadata request) {
        if (!ALLOWED.containsAll(request.configs().keySet())) {
            throw new PolicyViolationException("This setting is managed by the service");
        }
        if (request.numPartitions() != null && request.numPartitions() > 10) {
            throw new PolicyViolationException("Your plan allows 10 partitions");
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
