import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import com.sun.net.httpserver.HttpsConfigurator;
import com.sun.net.httpserver.HttpsServer;
import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.security.Key;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.time.Instant;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import org.jose4j.jwk.JsonWebKeySet;
import org.jose4j.jwk.RsaJsonWebKey;
import org.jose4j.jwk.RsaJwkGenerator;
import org.jose4j.jws.JsonWebSignature;
import org.jose4j.jwt.JwtClaims;
import org.jose4j.jwt.NumericDate;
import org.jose4j.jwt.consumer.JwtConsumerBuilder;

/**
 * A token endpoint for the client "billing", and AWS's AssumeRole, on loopback. It runs in the folder of
 * certificates, prints its two addresses, and keeps a fresh token and assertion in files there.
 */
public final class IdentityProvider {
    private static final int LIFETIME_SECONDS = 4;
    private static final char[] PASSWORD = "store-secret".toCharArray();
    private static final AtomicInteger BUSY = new AtomicInteger(3), ROLES = new AtomicInteger();
    private static RsaJsonWebKey key;

    public static void main(String[] args) throws Exception {
        key = RsaJwkGenerator.generateJwk(2048);
        key.setKeyId("only");
        var keys = KeyManagerFactory.getInstance("SunX509");
        keys.init(KeyStore.getInstance(new File("provider.p12"), PASSWORD), PASSWORD);
        var tls = SSLContext.getInstance("TLS");
        tls.init(keys.getKeyManagers(), null, null);

        var loopback = new InetSocketAddress("127.0.0.1", 0);
        var http = HttpServer.create(loopback, 0);
        var https = HttpsServer.create(loopback, 0);
        https.setHttpsConfigurator(new HttpsConfigurator(tls));
        for (var server : new HttpServer[] {http, https}) {
            server.createContext("/keys", it -> answer(it, 200, new JsonWebKeySet(key).toJson()));
            server.createContext("/token", IdentityProvider::token);
            server.createContext("/sts", IdentityProvider::assumeRole);
            server.createContext("/busy-at-first", it -> {
                if (BUSY.getAndDecrement() > 0) answer(it, 503, "<html>"); else token(it);
            });
            server.start();
        }
        Key clientKey = KeyStore.getInstance(new File("openssl.p12"), PASSWORD).getKey("client", PASSWORD);
        for (boolean first = true; ; first = false) {
            replace("renewed.token", jwt(key.getPrivateKey(), "test-provider", "kafka"));
            replace("renewed.assertion", jwt(clientKey, "billing", "test-provider"));
            if (first) {
                System.out.printf("http://127.0.0.1:%d https://127.0.0.1:%d%n",
                        http.getAddress().getPort(), https.getAddress().getPort());
            }
            Thread.sleep(300);
        }
    }

    private static void token(HttpExchange exchange) throws IOException {
        Map<String, String> form = form(exchange);
        String login = exchange.getRequestHeaders().getFirst("Authorization");
        boolean known = switch (form.get("grant_type")) {
            case "urn:ietf:params:oauth:grant-type:jwt-bearer" -> isBillings(form.get("assertion"));
            case "client_credentials" -> login != null
                    ? login.equals("Basic " + Base64.getEncoder().encodeToString("billing:billing-secret".getBytes()))
                    : "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".equals(form.get("client_assertion_type"))
                            && isBillings(form.get("client_assertion"));
            default -> false;
        };
        if (!known) {
            answer(exchange, 401, "{\"error\": \"invalid_client\"}");
        } else if (!"read write".equals(form.get("scope"))) {
            answer(exchange, 400, "{\"error\": \"invalid_scope\"}");
        } else {
            String token = jwt(key.getPrivateKey(), "test-provider", "kafka");
            answer(exchange, 200, "{\"access_token\": \"%s\", \"expires_in\": %d}".formatted(token, LIFETIME_SECONDS));
        }
    }

    private static boolean isBillings(String assertion) {
        for (String certificate : new String[] {"client.crt", "plain.crt"}) {
            try (var file = new FileInputStream(certificate)) {
                new JwtConsumerBuilder()
                        .setVerificationKey(CertificateFactory.getInstance("X.509").generateCertificate(file).getPublicKey())
                        .setExpectedIssuer("billing").setExpectedSubject("billing").setExpectedAudience("test-provider")
                        .setRequireExpirationTime().setRequireIssuedAt()
                        .build().process(assertion);
                return true;
            } catch (Exception refusal) {
                System.err.println(refusal);
            }
        }
        return false;
    }

    /** Each session has a new key, and so is a new principal to the broker. */
    private static void assumeRole(HttpExchange exchange) throws IOException {
        Map<String, String> form = form(exchange);
        if (!form.get("RoleArn").endsWith("role/billing") || !"partner".equals(form.get("ExternalId"))) {
            answer(exchange, 403, "<ErrorResponse><Error><Code>AccessDenied</Code>"
                    + "<Message>not authorized to assume the role</Message></Error></ErrorResponse>");
            return;
        }
        answer(exchange, 200, """
                <AssumeRoleResponse><AssumeRoleResult><Credentials>
                <AccessKeyId>%1$s</AccessKeyId><SecretAccessKey>%1$s-secret</SecretAccessKey>
                <SessionToken>%1$s/session+token=</SessionToken><Expiration>%2$s</Expiration>
                </Credentials></AssumeRoleResult></AssumeRoleResponse>"""
                .formatted("ASIA" + ROLES.incrementAndGet(), Instant.now().plusSeconds(LIFETIME_SECONDS)));
    }

    private static String jwt(Key signer, String issuer, String audience) throws IOException {
        var claims = new JwtClaims();
        claims.setIssuer(issuer);
        claims.setSubject("billing");
        claims.setAudience(audience);
        claims.setIssuedAtToNow();
        claims.setExpirationTime(NumericDate.fromSeconds(NumericDate.now().getValue() + LIFETIME_SECONDS + 1));
        var signature = new JsonWebSignature();
        signature.setPayload(claims.toJson());
        signature.setKey(signer);
        signature.setKeyIdHeaderValue("only");
        signature.setAlgorithmHeaderValue("RS256");
        try {
            return signature.getCompactSerialization();
        } catch (Exception failure) {
            throw new IOException(failure);
        }
    }

    private static void replace(String name, String text) throws IOException {
        Files.move(Files.writeString(Path.of("renewed.tmp"), text + "\n"), Path.of(name), StandardCopyOption.ATOMIC_MOVE);
    }

    private static Map<String, String> form(HttpExchange exchange) throws IOException {
        var form = new HashMap<String, String>();
        for (String pair : new String(exchange.getRequestBody().readAllBytes()).split("&")) {
            String[] parts = pair.split("=", 2);
            form.put(parts[0], URLDecoder.decode(parts[1], StandardCharsets.UTF_8));
        }
        return form;
    }

    private static void answer(HttpExchange exchange, int status, String body) throws IOException {
        exchange.getResponseHeaders().set("Content-Type", body.startsWith("{") ? "application/json" : "text/xml");
        exchange.sendResponseHeaders(status, 0);
        exchange.getResponseBody().write(body.getBytes());
        exchange.close();
    }
}
