import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.ElectionNotNeededException;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;

/** The operations behind admin.rs. */
final class Administration {
    private final Admin admin;

    Administration(Tool tool) {
        Map<String, Object> config = tool.clientConfig();
        // Short requests, so that a frozen broker is soon given up for another.
        config.put("request.timeout.ms", 15_000);
        config.put("default.api.timeout.ms", 120_000);
        admin = Admin.create(config);

        tool.query("brokers", args -> ids(List.copyOf(admin.describeCluster().nodes().get())));
        tool.query("topics", args -> admin.listTopics().names().get());
        tool.action("create_topic", this::createTopic);
        tool.action("delete_topic", args -> admin.deleteTopics(List.of(topic(args))).all().get());
        tool.action("add_partitions", args ->
                admin.createPartitions(Map.of(topic(args), NewPartitions.increaseTo(args.get("total").asInt()))).all().get());
        tool.action("delete_records", args ->
                admin.deleteRecords(Map.of(partition(args), RecordsToDelete.beforeOffset(args.get("before").asLong()))).all().get());
        tool.action("alter_configs", this::alterConfigs);
        tool.action("set_quota", args -> {
            var client = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, args.get("client_id").asText()));
            var rate = new ClientQuotaAlteration.Op(args.get("quota").asText(), args.get("rate").asDouble());
            admin.alterClientQuotas(List.of(new ClientQuotaAlteration(client, List.of(rate)))).all().get();
        });
        tool.action("reassign", args -> {
            var target = Optional.of(new NewPartitionReassignment(numbers(args.get("replicas"))));
            admin.alterPartitionReassignments(Map.of(partition(args), target)).all().get();
        });
        tool.action("elect_leader", this::electLeader);
        tool.query("describe_topic", args -> describe(topic(args)).partitions().stream()
                .map(p -> Tool.object(
                        "leader", p.leader() == null || p.leader().id() < 0 ? null : p.leader().id(),
                        "replicas", ids(p.replicas()),
                        "isr", ids(p.isr())))
                .toList());
        tool.query("offsets", this::offsets);
        tool.query("describe_group", this::describeGroup);
        tool.query("committed", this::committed);
        tool.action("commit", args -> {
            var offset = new OffsetAndMetadata(args.get("offset").asLong(), args.get("metadata").asText());
            admin.alterConsumerGroupOffsets(args.get("group").asText(), Map.of(partition(args), offset)).all().get();
        });
    }

    private void createTopic(JsonNode args) throws Exception {
        NewTopic topic;
        if (args.has("replicas")) {
            Map<Integer, List<Integer>> replicas = new HashMap<>();
            args.get("replicas").forEach(brokers -> replicas.put(replicas.size(), numbers(brokers)));
            topic = new NewTopic(topic(args), replicas);
        } else {
            int brokers = admin.describeCluster().nodes().get().size();
            topic = new NewTopic(topic(args), args.get("partitions").asInt(), (short) Math.min(brokers, 3));
        }
        admin.createTopics(List.of(topic.configs(Tool.settings(args.get("configs"))))).all().get();
    }

    private void alterConfigs(JsonNode args) throws Exception {
        var resource = new ConfigResource(ConfigResource.Type.valueOf(args.get("kind").asText()), args.get("name").asText());
        List<AlterConfigOp> changes = new ArrayList<>();
        Tool.settings(args.get("configs"))
                .forEach((key, value) -> changes.add(new AlterConfigOp(new ConfigEntry(key, value), AlterConfigOp.OpType.SET)));
        admin.incrementalAlterConfigs(Map.of(resource, changes)).all().get();
    }

    private void electLeader(JsonNode args) throws Exception {
        var election = ElectionType.valueOf(args.get("election").asText());
        for (var error : admin.electLeaders(election, Set.of(partition(args))).partitions().get().values()) {
            if (error.isPresent() && !(error.get() instanceof ElectionNotNeededException)) throw new Exception(error.get());
        }
    }

    private Object offsets(JsonNode args) throws Exception {
        Map<TopicPartition, OffsetSpec> wanted = new HashMap<>();
        for (var partition : describe(topic(args)).partitions()) {
            var spec = args.get("end").asBoolean() ? OffsetSpec.latest() : OffsetSpec.earliest();
            wanted.put(new TopicPartition(topic(args), partition.partition()), spec);
        }
        Map<Integer, Long> offsets = new HashMap<>();
        admin.listOffsets(wanted).all().get().forEach((partition, found) -> offsets.put(partition.partition(), found.offset()));
        return offsets;
    }

    private Object describeGroup(JsonNode args) throws Exception {
        String id = args.get("group").asText();
        var group = admin.describeConsumerGroups(List.of(id)).all().get().get(id);
        var members = group.members().stream().map(member -> Tool.object(
                "member_id", member.consumerId(),
                "instance_id", member.groupInstanceId().orElse(null),
                "client_id", member.clientId(),
                "partitions", member.assignment().topicPartitions().stream()
                        .map(p -> Tool.object("topic", p.topic(), "partition", p.partition()))
                        .toList()));
        return Tool.object(
                "state", group.groupState().toString(),
                "kind", group.type().toString(),
                "assignor", group.partitionAssignor(),
                "coordinator", group.coordinator().id(),
                "members", members.toList());
    }

    private Object committed(JsonNode args) throws Exception {
        Map<Integer, Object> commits = new HashMap<>();
        admin.listConsumerGroupOffsets(args.get("group").asText()).partitionsToOffsetAndMetadata().get().forEach((partition, commit) -> {
            if (commit == null || !partition.topic().equals(topic(args))) return;
            commits.put(partition.partition(), Tool.object(
                    "offset", commit.offset(), "leader_epoch", commit.leaderEpoch().orElse(null), "metadata", commit.metadata()));
        });
        return commits;
    }

    private TopicDescription describe(String topic) throws Exception {
        return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
    }

    private static String topic(JsonNode args) {
        return args.get("topic").asText();
    }

    private static TopicPartition partition(JsonNode args) {
        return new TopicPartition(topic(args), args.get("partition").asInt());
    }

    private static List<Integer> numbers(JsonNode array) {
        return array.valueStream().map(JsonNode::asInt).toList();
    }

    private static List<Integer> ids(List<Node> nodes) {
        return nodes.stream().map(Node::id).toList();
    }
}
