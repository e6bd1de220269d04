import com.fasterxml.jackson.databind.JsonNode;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The operations behind producer.rs. */
final class Producers {
    private static final String[] WORDS = {"created", "paid", "packed", "shipped", "delivered", "returned", "cancelled", "refunded"};

    private final Map<String, Producer<byte[], byte[]>> open = new ConcurrentHashMap<>();

    Producers(Tool tool) {
        tool.action("open", args -> {
            Map<String, Object> config = tool.clientConfig();
            config.putAll(Tool.settings(args.get("config")));
            var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
            open.put(args.get("producer").asText(), producer);
            if (config.containsKey("transactional.id")) producer.initTransactions();
        });
        tool.action("close", args -> open.remove(args.get("producer").asText()).close(Duration.ZERO));
        tool.query("send", this::send);
        tool.action("send_bulk", this::sendBulk);
        tool.action("begin", args -> producer(args).beginTransaction());
        tool.action("send_offsets", this::sendOffsets);
        tool.action("commit_transaction", args -> producer(args).commitTransaction());
        tool.action("abort_transaction", args -> producer(args).abortTransaction());
    }

    private Producer<byte[], byte[]> producer(JsonNode args) {
        return open.get(args.get("producer").asText());
    }

    private Object send(JsonNode args) throws Exception {
        List<Future<RecordMetadata>> answers = new ArrayList<>();
        for (JsonNode given : args.get("records")) {
            Long timestamp = given.get("timestamp").isNull() ? null : given.get("timestamp").asLong();
            Integer partition = given.get("partition").asInt() < 0 ? null : given.get("partition").asInt();
            var record = new ProducerRecord<>(
                    args.get("topic").asText(), partition, timestamp, bytes(given.get("key")), bytes(given.get("value")));
            given.get("headers").forEach(header -> record.headers().add(header.get(0).asText(), bytes(header.get(1))));
            answers.add(producer(args).send(record));
        }
        producer(args).flush();
        List<Long> offsets = new ArrayList<>();
        for (var answer : answers) offsets.add(answer.get().offset());
        return offsets;
    }

    private void sendBulk(JsonNode args) throws Exception {
        var producer = producer(args);
        String topic = args.get("topic").asText();
        JsonNode bulk = args.get("bulk");
        long count = bulk.get("count").asLong(), keys = bulk.get("keys").asLong(), run = bulk.get("run").asLong();
        boolean varied = bulk.get("varied").asBoolean();
        int partitions = producer.partitionsFor(topic).size();

        // Far more distinct values than fit in a batch, so that compression finds no whole record twice.
        Random random = new Random(count);
        byte[][] values = new byte[(int) Math.min(count, 10_007)][];
        Arrays.setAll(values, i -> value(random, bulk.get("value_size").asInt()));

        var failure = new AtomicReference<Exception>();
        Callback callback = (metadata, error) -> {
            if (error != null) failure.set(error);
        };
        long now = System.currentTimeMillis();
        for (long i = 0; i < count && failure.get() == null; i++) {
            byte[] key = key(i % keys), value = values[(int) (i % values.length)];
            Long timestamp = varied ? now - random.nextInt(100_000) : null;
            var record = new ProducerRecord<>(
                    topic, (int) (i / run % partitions), timestamp, varied ? vary(random, key) : key, varied ? vary(random, value) : value);
            for (int headers = varied ? random.nextInt(8) - 4 : 0; headers > 0; headers--) {
                record.headers().add(random.nextBoolean() ? "trace" : "cl\u00e9", vary(random, key));
            }
            producer.send(record, callback);
        }
        producer.flush();
        if (failure.get() != null) throw failure.get();
    }

    @SuppressWarnings("removal") // The only way to speak for a consumer that is not Java's.
    private void sendOffsets(JsonNode args) {
        Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
        for (JsonNode entry : args.get("offsets")) {
            offsets.put(new TopicPartition(args.get("topic").asText(), entry.get(0).asInt()), new OffsetAndMetadata(entry.get(1).asLong()));
        }
        JsonNode group = args.get("group");
        producer(args).sendOffsetsToTransaction(offsets, new ConsumerGroupMetadata(
                group.get("group_id").asText(),
                group.get("generation").asInt(),
                group.get("member_id").asText(),
                Optional.ofNullable(group.get("instance_id").textValue())));
    }

    private static byte[] key(long number) {
        byte[] key = {'k', 'e', 'y', '-', 0, 0, 0, 0, 0, 0, 0, 0};
        for (int i = key.length - 1; i >= 4; i--, number /= 10) key[i] = (byte) ('0' + number % 10);
        return key;
    }

    private static byte[] value(Random random, int size) {
        StringBuilder text = new StringBuilder();
        while (text.length() < size) {
            text.append("{\"order\":").append(random.nextInt(1_000_000_000))
                    .append(",\"customer\":\"c").append(random.nextInt(100_000))
                    .append("\",\"status\":\"").append(WORDS[random.nextInt(WORDS.length)])
                    .append("\",\"cents\":").append(random.nextInt(50_000))
                    .append(",\"region\":\"eu-").append(random.nextInt(4)).append("\"}");
        }
        return text.substring(0, size).getBytes(StandardCharsets.US_ASCII);
    }

    private static byte[] vary(Random random, byte[] bytes) {
        return switch (random.nextInt(16)) {
            case 0 -> null;
            case 1 -> new byte[0];
            case 2, 3 -> Arrays.copyOf(bytes, random.nextInt(bytes.length + 1));
            default -> bytes;
        };
    }

    private static byte[] bytes(JsonNode numbers) {
        return Tool.JSON.convertValue(numbers, byte[].class);
    }
}
