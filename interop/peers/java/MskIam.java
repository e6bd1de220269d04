import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.net.URI;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.Provider;
import java.security.Security;
import java.time.Duration;
import java.time.Instant;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.StringJoiner;
import java.util.TreeMap;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.CallbackHandler;
import javax.security.auth.login.AppConfigurationEntry;
import javax.security.sasl.SaslServer;
import javax.security.sasl.SaslServerFactory;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;
import org.apache.kafka.common.security.plain.PlainLoginModule;

/**
 * A broker's side of MSK's IAM login, for the region eu-west-1 and the host localhost. The secret of the key K is
 * "K-secret", and a key that starts with ASIA has the session token "K/session+token=". The principal is the key.
 */
public final class MskIam {
    private static final String MECHANISM = "AWS_MSK_IAM";
    /** In the order in which they are signed. */
    private static final List<String> SIGNED = List.of("Action", "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date",
            "X-Amz-Expires", "X-Amz-Security-Token", "X-Amz-SignedHeaders");

    /** Returns the key that signed the fields for this host. */
    static String verify(Map<String, String> fields, String host, boolean lowerCase) throws Exception {
        Map<String, String> signed = new TreeMap<>();
        StringJoiner query = new StringJoiner("&");
        for (String name : SIGNED) {
            String value = fields.get(lowerCase ? name.toLowerCase() : name);
            if (value != null) {
                signed.put(name, value);
                query.add(name + "=" + URLEncoder.encode(value, StandardCharsets.UTF_8));
            }
        }
        String id = signed.get("X-Amz-Credential").split("/")[0], time = signed.get("X-Amz-Date");
        String scope = time.substring(0, 8) + "/eu-west-1/kafka-cluster/aws4_request";
        Instant at = DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX").parse(time, Instant::from);
        require(Duration.between(at, Instant.now()).abs().toSeconds() < 900);
        require(signed.get("X-Amz-Credential").equals(id + "/" + scope) && signed.get("X-Amz-Expires").equals("900"));
        require(signed.get("Action").equals("kafka-cluster:Connect") && signed.get("X-Amz-SignedHeaders").equals("host"));
        require(Objects.equals(signed.get("X-Amz-Security-Token"), id.startsWith("ASIA") ? id + "/session+token=" : null));
        require(fields.containsKey(lowerCase ? "user-agent" : "User-Agent"));

        String request = String.join("\n", "GET", "/", query.toString(), "host:" + host, "", "host", sha256(""));
        byte[] key = ("AWS4" + id + "-secret").getBytes();
        for (String part : scope.split("/")) {
            key = hmac(key, part);
        }
        byte[] signature = hmac(key, String.join("\n", signed.get("X-Amz-Algorithm"), time, scope, sha256(request)));
        require(HexFormat.of().formatHex(signature).equals(fields.get(lowerCase ? "x-amz-signature" : "X-Amz-Signature")));
        return id;
    }

    private static void require(boolean condition) {
        if (!condition) {
            throw new IllegalArgumentException();
        }
    }

    private static String sha256(String text) throws Exception {
        return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes()));
    }

    private static byte[] hmac(byte[] key, String text) throws Exception {
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes());
    }

    /** The login module of AWS_MSK_IAM. It only makes the mechanism known. */
    public static final class Login extends PlainLoginModule {
        static {
            Security.addProvider(new Provider(MECHANISM, "1", "") {
                {
                    put("SaslServerFactory." + MECHANISM, Factory.class.getName());
                }
            });
        }
    }

    public static final class Factory implements SaslServerFactory {
        public SaslServer createSaslServer(String mechanism, String protocol, String host, Map<String, ?> options, CallbackHandler handler) {
            return new Server();
        }

        public String[] getMechanismNames(Map<String, ?> options) {
            return new String[] {MECHANISM};
        }
    }

    static final class Server implements SaslServer {
        private String principal;

        public byte[] evaluateResponse(byte[] message) {
            try {
                var fields = new ObjectMapper().readValue(message, new TypeReference<Map<String, String>>() {});
                require(fields.get("version").equals("2020_10_22") && fields.get("host").equals("localhost"));
                principal = verify(fields, "localhost", true);
            } catch (Exception refusal) {
                throw new SaslAuthenticationException("Access denied", refusal);
            }
            return "{\"version\": \"2020_10_22\", \"request-id\": \"1\"}".getBytes();
        }

        public String getMechanismName() { return MECHANISM; }
        public boolean isComplete() { return principal != null; }
        public String getAuthorizationID() { return principal; }
        public Object getNegotiatedProperty(String name) { return null; }
        public byte[] wrap(byte[] bytes, int offset, int length) { throw new IllegalStateException(); }
        public byte[] unwrap(byte[] bytes, int offset, int length) { throw new IllegalStateException(); }
        public void dispose() {}
    }

    /** The callback handler of OAUTHBEARER. */
    public static final class Tokens implements AuthenticateCallbackHandler {
        public void handle(Callback[] callbacks) {
            if (!(callbacks[0] instanceof OAuthBearerValidatorCallback callback)) {
                return;
            }
            try {
                require(!callback.tokenValue().contains("="));
                URI url = URI.create(new String(Base64.getUrlDecoder().decode(callback.tokenValue())));
                Map<String, String> fields = new TreeMap<>();
                for (String pair : url.getRawQuery().split("&")) {
                    String[] parts = pair.split("=", 2);
                    fields.put(parts[0], URLDecoder.decode(parts[1], StandardCharsets.UTF_8));
                }
                require(url.getScheme().equals("https") && url.getHost().equals("kafka.eu-west-1.amazonaws.com"));
                String principal = verify(fields, url.getHost(), false);
                long now = System.currentTimeMillis();
                callback.token(new BasicOAuthBearerToken(callback.tokenValue(), Set.of(), now + 900_000, principal, now));
            } catch (Exception refusal) {
                callback.error("invalid_token", null, null);
            }
        }

        public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}
        public void close() {}
    }
}
