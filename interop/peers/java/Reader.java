import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.zip.CRC32;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The operation behind digest.rs. */
final class Reader {
    static void register(Tool tool) {
        tool.query("digest", args -> {
            Map<String, Object> config = tool.clientConfig();
            config.putAll(Map.of("isolation.level", args.get("isolation").asText(), "max.poll.records", 10_000, "fetch.max.wait.ms", 50));
            try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
                return digest(consumer, args.get("topic").asText());
            }
        });
    }

    private static Object digest(Consumer<byte[], byte[]> consumer, String topic) {
        var partitions = consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList();
        consumer.assign(partitions);
        consumer.seekToBeginning(partitions);
        var ends = consumer.endOffsets(partitions);
        Map<Integer, List<long[]>> digest = new HashMap<>();
        while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
            for (var record : consumer.poll(Duration.ofMillis(100))) {
                digest.computeIfAbsent(record.partition(), partition -> new ArrayList<>()).add(new long[] {record.offset(), checksum(record)});
            }
        }
        return digest;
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
