import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import org.apache.catalina.connector.Connector;
import org.apache.catalina.startup.Tomcat;

/** A shop on Tomcat with 20 threads. A call holds one for the milliseconds in its query. */
public class Shop extends HttpServlet {
    private static final long serialVersionUID = 1;

    @Override
    protected void service(HttpServletRequest request, HttpServletResponse response) throws IOException {
        if (request.getRequestURI().equals("/page")) {
            response.flushBuffer();
        }
        try {
            Thread.sleep(Long.parseLong(request.getQueryString()));
        } catch (InterruptedException stopped) {
            Thread.currentThread().interrupt();
        }
        response.getWriter().print("done");
    }

    /** Takes its port and its folder. */
    public static void main(String[] arguments) throws Exception {
        var connector = new Connector();
        connector.setPort(Integer.parseInt(arguments[0]));
        connector.setProperty("address", "127.0.0.1");
        connector.setProperty("maxThreads", "20");
        var tomcat = new Tomcat();
        tomcat.setBaseDir(arguments[1]);
        tomcat.setConnector(connector);
        var context = tomcat.addContext("", null);
        Tomcat.addServlet(context, "shop", new Shop());
        context.addServletMappingDecoded("/", "shop");
        tomcat.start();
        tomcat.getServer().await();
    }
}
