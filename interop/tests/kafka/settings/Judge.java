import java.io.StringReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.TreeMap;

import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Says what Java makes of properties. It reads a JSON question from one file and answers in another. */
public class Judge {
    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        var question = json.readTree(Path.of(args[0]).toFile());

        List<Object> passwords = new ArrayList<>();
        for (var text : question.get("texts")) {
            try {
                var password = load(text.asText()).getProperty("sasl.password", "");
                passwords.add(password.replaceAll("\\p{Cs}", "\ufffd"));
            } catch (IllegalArgumentException malformed) {
                passwords.add(null);
            }
        }

        List<Boolean> accepted = new ArrayList<>();
        for (var file : question.get("files")) {
            var bytes = new ByteArrayDeserializer();
            try (var consumer = new KafkaConsumer<>(load(file.asText()), bytes, bytes)) {
                accepted.add(true);
            } catch (RuntimeException refused) {
                accepted.add(false);
            }
        }

        Map<String, String> defaults = new TreeMap<>();
        for (var key : ConsumerConfig.configDef().configKeys().values()) {
            var value = key.hasDefault() ? ConfigDef.convertToString(key.defaultValue, key.type) : null;
            defaults.put(key.name, value == null ? "" : value.replace("class ", ""));
        }

        var answer = Map.of("passwords", passwords, "accepted", accepted, "defaults", defaults);
        Files.writeString(Path.of(args[1]), json.writeValueAsString(answer), StandardCharsets.UTF_8);
    }

    static Properties load(String text) throws Exception {
        var properties = new Properties();
        properties.load(new StringReader(text));
        return properties;
    }
}
