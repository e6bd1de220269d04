import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.zip.CRC32;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.coordinator.group.GroupCoordinatorRecordSerde;
import org.apache.kafka.coordinator.group.generated.OffsetCommitKey;
import org.apache.kafka.coordinator.group.generated.OffsetCommitValue;

/** The operations that read a whole topic: those behind digest.rs and Admin::commit_history. */
final class Reader {
    static void register(Tool tool) {
        tool.query("digest", args -> {
            Map<Integer, List<long[]>> digest = new HashMap<>();
            read(tool, args.get("topic").asText(), args.get("isolation").asText(), record ->
                    digest.computeIfAbsent(record.partition(), partition -> new ArrayList<>()).add(new long[] {record.offset(), checksum(record)}));
            return digest;
        });
        tool.query("commit_history", args -> commitHistory(tool, args.get("group").asText(), args.get("topic").asText()));
    }

    private static void read(Tool tool, String topic, String isolation, Consumer<ConsumerRecord<byte[], byte[]>> each) {
        Map<String, Object> config = tool.clientConfig();
        config.putAll(Map.of("isolation.level", isolation, "max.poll.records", 10_000, "fetch.max.wait.ms", 50));
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var partitions = consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                consumer.poll(Duration.ofMillis(100)).forEach(each);
            }
        }
    }

    private static Object commitHistory(Tool tool, String group, String topic) {
        var serde = new GroupCoordinatorRecordSerde();
        List<Object> commits = new ArrayList<>();
        read(tool, "__consumer_offsets", "read_committed", record -> {
            if (record.value() == null) return;
            var entry = serde.deserialize(ByteBuffer.wrap(record.key()), ByteBuffer.wrap(record.value()));
            if (entry.key() instanceof OffsetCommitKey key && key.group().equals(group) && key.topic().equals(topic)) {
                var value = (OffsetCommitValue) entry.value().message();
                commits.add(Tool.object("timestamp", value.commitTimestamp(), "partition", key.partition(), "offset", value.offset()));
            }
        });
        return commits;
    }

    private static long checksum(ConsumerRecord<byte[], byte[]> record) {
        CRC32 crc = new CRC32();
        byte appendTime = (byte) (record.timestampType() == TimestampType.LOG_APPEND_TIME ? 1 : 0);
        crc.update(ByteBuffer.allocate(13).putLong(record.timestamp()).put(appendTime).putInt(record.leaderEpoch().orElse(-1)).array());
        add(crc, record.key());
        add(crc, record.value());
        for (var header : record.headers()) {
            add(crc, header.key().getBytes(StandardCharsets.UTF_8));
            add(crc, header.value());
        }
        return crc.getValue();
    }

    private static void add(CRC32 crc, byte[] bytes) {
        crc.update(ByteBuffer.allocate(4).putInt(bytes == null ? -1 : bytes.length).array());
        if (bytes != null) crc.update(bytes);
    }
}
