import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** Java's side of the share group benchmark; see src/bin/bench-share/main.rs. */
public final class ShareBench {
    private static final OperatingSystemMXBean SYSTEM = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

    public static void main(String[] args) throws Exception {
        Map<String, Object> config = new HashMap<>(Map.of("bootstrap.servers", args[0], "receive.buffer.bytes", -1));
        if (!args[3].equals("0")) config.put("max.poll.records", args[3]);
        String result = "";
        for (String group : List.of(args).subList(4, args.length)) {
            config.put("group.id", group);
            result = drain(config, args[1], Long.parseLong(args[2]));
        }
        System.out.println(result);
        Thread.currentThread().join();
    }

    private static String drain(Map<String, Object> config, String topic, long wanted) {
        long count = 0, checksum = 0, first = 0, cpu = SYSTEM.getProcessCpuTime();
        try (var consumer = new KafkaShareConsumer<>(config, new ByteBufferDeserializer(), new ByteBufferDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (count < wanted) {
                var records = consumer.poll(Duration.ofSeconds(1));
                if (count == 0) first = System.nanoTime();
                // The next poll or commit accepts them.
                for (var record : records) {
                    ByteBuffer value = record.value();
                    long content = record.key().remaining() + value.remaining() + value.get(value.position() + 10);
                    checksum += (record.offset() + 1) * content + record.partition();
                    count++;
                }
            }
            for (var error : consumer.commitSync().values()) {
                if (error.isPresent()) throw error.get();
            }
            return count + " " + checksum + " " + (SYSTEM.getProcessCpuTime() - cpu) + " " + (System.nanoTime() - first);
        }
    }
}
