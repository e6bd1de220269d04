import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;

/** Answers each line {id, op, args} with {id, result} or {id, error}, concurrently. Takes the bootstrap address. */
public final class Tool {
    static final ObjectMapper JSON = new ObjectMapper();

    interface Query {
        Object answer(JsonNode args) throws Exception;
    }

    interface Action {
        void run(JsonNode args) throws Exception;
    }

    final String address;
    private final Map<String, Query> operations = new HashMap<>();

    private Tool(String address) {
        this.address = address;
    }

    public static void main(String[] args) throws Exception {
        Tool tool = new Tool(args[0]);
        new Administration(tool);
        new Producers(tool);
        Traffic.register(tool);
        Reader.register(tool);

        var threads = Executors.newCachedThreadPool();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            JsonNode request = JSON.readTree(line);
            threads.submit(() -> tool.serve(request));
        }
        Runtime.getRuntime().halt(0);
    }

    void query(String name, Query query) {
        operations.put(name, query);
    }

    void action(String name, Action action) {
        query(name, args -> {
            action.run(args);
            return null;
        });
    }

    private Void serve(JsonNode request) throws Exception {
        byte[] reply;
        try {
            Object result = operations.get(request.get("op").asText()).answer(request.get("args"));
            reply = JSON.writeValueAsBytes(object("id", request.get("id"), "result", result));
        } catch (Throwable error) {
            Throwable cause = error instanceof ExecutionException ? error.getCause() : error;
            String text = cause.getCause() == null ? cause.toString() : cause + ": " + cause.getCause();
            reply = JSON.writeValueAsBytes(object("id", request.get("id"), "error", text));
        }
        synchronized (System.out) {
            System.out.write(reply);
            System.out.println();
        }
        return null;
    }

    /** Like Map.of, but values may be null. */
    static Map<String, Object> object(Object... namesAndValues) {
        Map<String, Object> object = new HashMap<>();
        for (int i = 0; i < namesAndValues.length; i += 2) object.put((String) namesAndValues[i], namesAndValues[i + 1]);
        return object;
    }

    static Map<String, String> settings(JsonNode object) {
        Map<String, String> settings = new HashMap<>();
        object.properties().forEach(entry -> settings.put(entry.getKey(), entry.getValue().asText()));
        return settings;
    }

    /** The settings that every client here starts from. */
    Map<String, Object> clientConfig() {
        return object("bootstrap.servers", address, "enable.metrics.push", false, "reconnect.backoff.max.ms", 200);
    }
}
